"""One model of a table of meter readings, whoever exported it. It ends as a house's watts on a regular grid.

`house.read_house` takes these steps, which are also the order in which to read:

1. `conversions` and `tables`: find the tables in a house's files, which `folders` has grouped.
2. `clock` and `series`: each table has a time, and series that are its columns or are named in its rows.
3. `meaning` and `choice`: the series' names settle which of them add up to the house's total.
4. `kinds` and `spans`: a series' unit and values show whether it is power, energy in each interval or a counter,
   and so what power held when.
5. `grid` and `flows`: means in even slots of time, and how import, export and generation fit together.

Where a file could be read in two ways, it is refused with the option that settles it. `published` reads UK-DALE, REDD
and REFIT, and `prices` reads a table of prices with the same parts.
"""
