"""The running meter: it joins `sensing`, `nilm` and the `ledger`, and shows the result to the household.

- `meter`: the `Meter`, where samples come in. `household` is its readable half, which any process can open.
- `service`: what `edge-sdk run` starts. `playback` plays a data set to it, and `logged_examples` feeds its fleet.
- `page`, `home_broker` and `home_assistant`: where the household sees it.
- `status`, `doctor`, `teaching`, `states_report` and `plugins`: the work behind those commands.
"""
