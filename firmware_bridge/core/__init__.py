"""What every layer shares, in this package and in those above it.

`samples` is the stream of volts and amps, `recorded` the shapes of a data set, and `errors` what a user is told.
The rest stand alone: `plausible` (what a house's readings can be), `zones`, `names`, `plugins` and `lazy`.
"""
