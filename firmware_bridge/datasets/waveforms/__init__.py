"""Recorded waveforms. Each reader returns `Recording`s, whose samples are read only when they are asked for.

- Formats: `audio` and `comtrade` (with `comtrade_phases`), which share `wired`; and `samples` (with `scope`) for text.
- Labels: `manifest` reads a user's own `recordings.csv`; `plaid`, `whited` and `cooll` read those public data sets.
"""
