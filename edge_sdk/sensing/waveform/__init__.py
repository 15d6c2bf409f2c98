"""From samples to mains cycles, readings and switching events.

    blocks -> half-second frames -> cycles -> steps between steady states -> events
                                      `-> readings -> ramps -> events

Read `stream` first, which joins the parts. Then `integral` and `cycles` (cutting and measuring the cycles),
`steady` (where a steady state ends and the next begins), `steps` with `drift`, `ramps`, and `events`.
"""

from edge_sdk.sensing.waveform.events import SMALLEST_STEP_W, Event
from edge_sdk.sensing.waveform.stream import Reading, Stream

__all__ = ["SMALLEST_STEP_W", "Event", "Reading", "Stream"]
