"""The running coordinator: all the I/O around the state machine in `coordinator.rounds`.

Read in this order:

1. `process`: `fedcoord serve`, from opening the state folder to its main loop.
2. `driver`: one step of that loop, which carries frames between the broker and the state machine.
3. `broker`: starting a broker, or writing the files for one, and the invites that name it.
4. `live`, then `overview`: what the process writes down for others, and how they read the fleet's state.
5. `dashboard`: that state as a page, as JSON and as Prometheus metrics.
6. `standby`: a second coordinator, which takes over when this one dies.
"""
