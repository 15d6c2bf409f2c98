"""The kWh of each appliance, and what they cost.

`nilm` hands its watts to `bookkeeper`, which turns them into kWh by the quarter hour. `ledger` keeps those for good,
and adds them up by the house's hours, days and months (`periods`) into a `Usage` (`usage`), priced by `tariffs`.
`published` has the counters that Home Assistant sees.

The rest only read: `export` writes CSV, `chart` gives power over time, `uses` lists each use with its cost, and
`alerts` finds what is unusual.
"""
