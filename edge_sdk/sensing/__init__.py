"""From a source to readings and events, whether it gives waveforms or only watts.

- Waveforms: `sources` (a live device), `own_driver` (a program's own samples) and `files` (a recording) give blocks,
  which `waveform/` turns into readings and switching events. `replay` does that for a whole data set, with its labels.
- Watts: `live_watts` (devices on MQTT, read by `feeds/`) gives readings. `watts` does so for a file, and finds steps.

Start with `waveform/`. Naming what switched, and counting its energy, is left to the layers above.
"""
