"""The household's examples as phasors.

`naming` compares whole observations. Phasors can also be added up and compared in parts, which is what it takes to see
two appliances in one step, or a motor without its heater.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.io.store.examples import ExampleStore
from edge_sdk.nilm.naming.similarity import drifted_far
from edge_sdk.nilm.waveform.loads import NOISE_VA, WIDTH, Load, nonactive, size
from edge_sdk.sensing.waveform.cycles import PHASORS
from edge_sdk.sensing.waveform.events import RAMP
from firmware_bridge.core.names import name_key

_KEPT = 20  # The newest examples of each appliance.
_LARGER_SHARE, _SMALLER_SHARE = 0.04, 0.15  # How far each of two appliances may be from its example.
_DISTINCT = 0.25  # The `nonactive` share from which a load can be told by its reactive power and harmonics alone.
_ELEMENT_SHARE = 0.025  # An element's harmonics and reactive power, as a share of its watts.
_CLOUD_ERROR_W, _CLOUD_MISMATCH = 700.0, 0.15  # The most that a cloud changes a step's watts, and the rest of it.


class _Phasors:
    """A feature map: a load's phasors, its ramp's length, and whether it drifted far."""

    key = "phasors/1"
    shape = (WIDTH + 2,)

    def accepts(self, observation: Observation) -> bool:
        return observation.has_waveform

    def __call__(self, observations: Sequence[Observation]) -> Array:
        return np.array([*map(self._row, observations)], np.float32).reshape(-1, *self.shape)

    @staticmethod
    def _row(seen: Observation) -> list[float]:
        found = seen.quantities
        va = Load.of(float((seen.voltage * seen.current).mean()), seen).va
        return [*va, found.get(RAMP, 0.0), drifted_far(found)]


class KnownStates:
    """The newest examples of each appliance, as they were at one `revision` of the store."""

    def __init__(self, examples: ExampleStore) -> None:
        self.revision, names = examples.revision, examples.labels()
        newest: dict[str, list[int]] = {}
        for example, name in names.items():
            newest.setdefault(name_key(name), []).append(example)
        wanted = sorted(chain.from_iterable(own[-_KEPT:] for own in newest.values()))
        ids, rows = examples.embed(wanted, _Phasors.key, _Phasors())
        # A row for each example: its appliance, that name's key, its phasors, its ramp, and whether it drifted far.
        self._names = [names[example] for example in ids.tolist()]
        self._keys = np.array([name_key(name) for name in self._names], str)
        self._va, self._ramp_s, self._variable = rows[:, :WIDTH].astype(float), rows[:, WIDTH], rows[:, -1] > 0

    def modulates(self, appliance: str) -> bool:
        """Whether an appliance was taught with a run that drifted far."""
        return bool(appliance and self._variable[self._keys == name_key(appliance)].any())

    def ramps(self, but: Sequence[str]) -> list[tuple[Array, float]]:
        """Return the phasors and the length of each taught ramp, but for those of some appliances."""
        rows = (self._ramp_s > 0) & ~np.isin(self._keys, [name_key(name) for name in but])
        return list(zip(self._va[rows], self._ramp_s[rows].tolist(), strict=True))

    def part_of(self, step_va: Array) -> Array | None:
        """If two appliances together explain a step far better than any one, return the smaller of them."""
        if not len(self._va):
            return None
        sizes = np.linalg.norm(self._va, axis=1)
        rest_va = step_va - self._va
        least_va, best = np.linalg.norm(rest_va, axis=1).min() / 2, None
        for va, own_va, key, left_va in zip(self._va, sizes, self._keys, rest_va, strict=True):
            errors = np.linalg.norm(left_va - self._va, axis=1)  # All pairs at once would take megabytes.
            allowed = NOISE_VA + _SMALLER_SHARE * own_va + _LARGER_SHARE * sizes
            fit = (own_va <= sizes) & (key != self._keys) & (errors <= allowed)
            if (error_va := errors.min(where=fit, initial=np.inf)) < least_va:
                least_va, best = error_va, va
        return best

    def fits(self, va: Array, tolerance_va: float) -> float:
        """Return how far a load is from the nearest example, where 1 is the most that tolerance and chance allow."""
        return float(_apart(self._va, va, tolerance_va).min(initial=np.inf))

    def nearest(self, va: Array, tolerance_va: float) -> Array | None:
        """Return the taught step that a load is, to within `tolerance_va` and chance, if there is one."""
        steps_va = self._va[self._ramp_s == 0]
        apart = _apart(steps_va, va, tolerance_va)
        return np.asarray(steps_va[apart.argmin()]) if apart.min(initial=np.inf) <= 1 else None

    def motor_of(self, va: Array) -> str:
        """Return the appliance that was taught as this motor and a heater together, if there is one."""
        own_va = size(va[1:PHASORS])
        for name, example_va in zip(self._names, self._va, strict=True):
            rest_va = example_va - va
            allowed_va = _SMALLER_SHARE * own_va + _ELEMENT_SHARE * rest_va[0]
            if rest_va[0] > 2 * va[0] and size(rest_va[1:PHASORS]) < allowed_va < own_va / 2:
                return name
        return ""

    def clear_of_clouds(self, step_va: Array, *, ramp: bool = False) -> Array | None:
        """Return a step with the watts of the example that it matches in all else, which clouds cannot move."""
        others, best = step_va[1:PHASORS], (_CLOUD_MISMATCH, None)
        for va, variable, ramp_s in zip(self._va, self._variable, self._ramp_s, strict=True):
            if nonactive(va) > _DISTINCT and (ramp or variable or not ramp_s):
                own = va[1:PHASORS]
                scale = float(others @ own / (own @ own))
                error = size(others - (scale if variable else 1) * own) / (size(others) + NOISE_VA)
                if scale > 0 and error < best[0] and abs(scale * va[0] - step_va[0]) < _CLOUD_ERROR_W:
                    best = (error, np.r_[scale * va[0], others, scale * va[PHASORS:]])
        return best[1]


def _apart(examples_va: Array, va: Array, tolerance_va: float) -> Array:
    allowed_va = NOISE_VA + tolerance_va + _LARGER_SHARE * np.linalg.norm(examples_va, axis=1)
    return np.asarray(np.linalg.norm(examples_va - va, axis=1) / allowed_va)
