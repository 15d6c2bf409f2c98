"""What a meter keeps, in one SQLite file.

`meter` opens a state folder. `database` is the file itself, and `tables` the household's schema. `pages` holds long
series of numbers, whose layouts are in `series`. `examples` has the labelled observations, `blobs` the models, and
`zone` the house's time zone. `migrations` and `fleet_facts` upgrade the files of earlier releases.
"""
