"""What a meter has seen, as `meter.db` keeps it. The meter writes it, and any process may read it meanwhile.

`events` has each step in power, and `runs` joins those into runs. `minutes` has the power itself, which a live stream
writes through `minute_writer`, dated by `clock`. `latest` has the newest reading, and says when the meter saves.
"""
