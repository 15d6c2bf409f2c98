"""Tracking runs in a waveform: which loads are on, and how many watts each draws.

Currents that are aligned on the voltage add up, so the tracker keeps a row of phasors for each running load and one for
the background, and makes them add up to what is measured. Read in this order:

- `loads`: a current as phasors, and the measures that compare two.
- `tracker`: starts and ends runs, and shares out each reading. It calls all the rest.
- `drift`: between events, who gets each slow change.
- `pairing`: which loads a fall ends, and whose next state a rise is.
- `corrections`: a step without what other loads added to it, and two appliances that switched at once.
- `ramps`: whether a slow rise is a new appliance, a running one's drift, or a cloud.
- `generation`: solar panels or a battery that have no clamp of their own.
- `known_states`: the household's examples as phasors.

With a clamp on the panels, `sensing` adds their current to the grid's, so all of this sees what the house consumes. The
currents of several legs are added there too, each aligned on its own voltage. Nothing here writes to the store.
"""
