"""The signature `current`: one cycle in amps, for the networks that draw their own image of it."""

from collections.abc import Sequence

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation

_POINTS = 128


class CycleMap:
    """The mean of an observation's cycles, from the voltage's rising zero crossing."""

    shape = (1, _POINTS)

    def accepts(self, observation: Observation) -> bool:
        """Whether it has cycles."""
        return observation.has_waveform

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return float32 amps, one row an observation."""
        phases = np.arange(_POINTS) / _POINTS
        cycles = (seen.current.mean(axis=0) for seen in observations)
        rows = [np.interp(phases, np.arange(len(cycle)) / len(cycle), cycle, period=1) for cycle in cycles]
        return np.array(rows, np.float32).reshape(-1, *self.shape)
