"""Which appliance a waveform's event belongs to.

`similarity` measures how alike two observations are, and `examples` finds the household's nearest examples with it.
`recogniser` weighs those against the shipped model and the fleet's. `aliases` turns a model's names into the house's.
"""

SHIPPED = "shipped"
"""The grounds of a name that is only the shipped model's guess."""
