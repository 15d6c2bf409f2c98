"""Non-intrusive load monitoring (NILM): which appliance is drawing the power that the meter reads.

Readings and events come up from `sensing`, and each appliance's watts go on to the `ledger`. There are two routes:

    waveforms -> `from_waveforms` -> `waveform`: the watts of each run -----------+
                                     `naming`: the name of each run               +-> `accounts` -> ledger
    watts alone -> `from_watts` ---> `watts`: each appliance's watts, by minute --+

A *run* is one load from its switch-on to its switch-off. `records` keeps the events, runs and minutes of both routes.
`labels` takes what the household says about them, and has the past named and booked again.

Read `from_waveforms` or `from_watts` first, and follow its calls. The approach by events goes back to G. W. Hart,
"Nonintrusive appliance load monitoring", Proceedings of the IEEE 80 (12), 1992.
"""
