"""FedTP-NILM, the coordinator half: FedYogi on two secure sums, the trunk's and the last layer's.

Every meter is in the last layer's sum. The trunk has a sum of its own, so that the floor on the number of
meters holds for those that train it, however many light meters there are.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from coordinator.methods.averaging import server_step, weighted_mean
from coordinator.methods.base import CLEAR, Fleet, Sum, Total
from coordinator.methods.gradient import GradientAggregator
from coordinator.methods.series import SeriesAggregator
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import nest, unnest, weighted_layout
from edge_sdk.methods.base import Examples, Learner
from edge_sdk.methods.fedtp.head import new_head
from edge_sdk.methods.fedtp.inference import infer
from edge_sdk.methods.fedtp.learner import GRAPH, HEAD, ROUND, TAUGHT, TRUNK, FedTPLearner
from edge_sdk.methods.fedtp.model_file import STARTER, read_model
from edge_sdk.methods.fedtp.series import examples_of
from edge_sdk.methods.fedtp.settings import FROZEN, WHOLE, FedTPSettings
from edge_sdk.methods.fedtp.states import labels
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import PowerSeries

_DESIGN, _ROUNDS, _MOMENTS = "design", "rounds", "moments"
_DESIGN_SETTINGS = ("period_s", "scale_w", "channels", "attention", "views", "skips")
_LEAST_PACE = 0.05


class FedTP(GradientAggregator[FedTPSettings], SeriesAggregator[FedTPSettings]):
    """One network for all groups. The state holds `trunk/…`, and `head/…` and `taught/…` by appliance."""

    settings_type = FedTPSettings
    signatures = ("power",)
    encoders = (WHOLE, FROZEN)
    personal = True
    alone: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "server": "average"}
    # FedYogi scales each step up to the same size, which would undo the shrinking of a noisy one.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {"rounds": 10, "server": "average", "clip": 0.3}
    sums_a_round = 2

    def outputs(self, fleet: Fleet) -> int:
        return len(self._keys)

    def starts_trained(self, state: Arrays, fleet: Fleet, group: str) -> bool:
        return self.settings.start_from != "nothing"

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        stored = state.get(_DESIGN, np.zeros(0))
        # A state from before `views` and `skips` could be turned off lists neither, and has both.
        stored = np.pad(stored, (0, len(_DESIGN_SETTINGS) - len(stored)), constant_values=True)
        if not np.array_equal(stored, _design(self.settings)):
            state = self._first(fleet.seed) | {_ROUNDS: np.zeros(1, np.int64)}
        untaught: Arrays = {}
        for key in self._keys:
            untaught[f"{HEAD}/{key}"] = new_head(2 * self.settings.channels)
            untaught[f"{TAUGHT}/{key}"] = np.zeros(1, bool)
        return untaught | state | {_DESIGN: _design(self.settings)}

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        own = self.model(state, fleet, group)
        if {name: array.shape for name, array in own.items()} != {name: array.shape for name, array in model.items()}:
            return None
        taught = {f"{TAUGHT}/{key}": model[TAUGHT][at : at + 1] for at, key in enumerate(self._keys)}
        return state | {name: array for name, array in model.items() if name != TAUGHT} | taught

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        settings = self.settings
        if step >= settings.rounds:
            return []
        progress = min(int(state[_ROUNDS][0]) / settings.rounds, 1)
        falling = max((1 + math.cos(math.pi * progress)) / 2, _LEAST_PACE)
        pace = {"pace": falling} if settings.schedule == "cosine" else {"pace": 1.0, ROUND: step}
        layout = weighted_layout(self._heads(state), settings.max_change)
        taught = self._taught(state)
        sums = self.asked(Sum(Request(HEAD, layout, pace), tuple(fleet.groups)), state, fleet, taught)
        whole = tuple(name for name, group in fleet.groups.items() if group.profile.encoder == WHOLE)
        # Noise in each of the trunk's many weights would spoil a trained one.
        if whole and not (self.private and self.starts_trained(state, fleet, whole[0])):
            trunk = Sum(Request(TRUNK, weighted_layout(unnest(TRUNK, state), settings.max_change), pace), whole)
            sums += self.asked(trunk, state, fleet, taught)
        return sums

    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        change: Arrays = {}
        for part, total in totals.items():
            change |= nest(part, weighted_mean(total, self.settings.max_change)[0])
        statistics = [name for name in change if name.startswith(TRUNK) and ".running_" in name]
        stepped, moments = server_step(state, change, unnest(_MOMENTS, state), self.settings, statistics)
        for name in statistics:
            if name.endswith("_var"):  # Rounding in the sum can take a variance of zero below it.
                stepped[name] = stepped[name].clip(0)
        if HEAD in totals and (totals[HEAD].signal >= CLEAR or not self._taught(state).any()):
            taught = self._taught(state) | self.learnt(state, fleet, next(iter(fleet.groups)))
            stepped |= {f"{TAUGHT}/{key}": taught[at : at + 1] for at, key in enumerate(self._keys)}
        return stepped | nest(_MOMENTS, moments) | {_ROUNDS: state[_ROUNDS] + bool(totals)}

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        return nest(TRUNK, unnest(TRUNK, state)) | nest(HEAD, self._heads(state)) | {TAUGHT: self._taught(state)}

    def taught(self, model: Arrays) -> bool:
        return bool(model[TAUGHT].any())

    def files(self, state: Arrays, fleet: Fleet, group: str) -> dict[str, bytes]:
        return {GRAPH: state[GRAPH].tobytes()}

    @property
    def appliances(self) -> tuple[str, ...]:
        return self.settings.appliances

    @property
    def period_s(self) -> float:
        return self.settings.period_s

    def trial_defaults(self, period_s: float) -> dict[str, Any]:
        # The model that ships was trained on public houses, which may be the very ones tested.
        return {"start_from": "nothing", "period_s": max(60.0, period_s)}

    def examples(self, series: PowerSeries) -> Examples:
        return examples_of(series, self.settings)

    def pooled(self, houses: Sequence[Examples]) -> tuple[Examples, dict[str, Any]]:
        window = self.settings.window
        gap = Examples(*(np.full((window, *shape), np.nan, "f4") for shape in ((), (len(self._keys),))))
        parts = [part for house in houses for part in (house, gap)]
        joined = Examples(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))
        return joined, {**self.by_itself, "steps": self.settings.steps * len(houses)}

    def true_states(self, examples: Examples) -> Array:
        return labels(examples, self.settings)

    def estimate(self, learner: Learner[Any], total_w: Array, personal: Arrays) -> tuple[Array, Array]:
        found = infer(cast(FedTPLearner, learner), total_w, personal)
        return found.on, found.watts

    @property
    def _keys(self) -> list[str]:
        return [appliance.keys[0] for appliance in self.settings.outputs]

    def _taught(self, state: Arrays) -> Array:
        return np.concatenate([state[f"{TAUGHT}/{key}"] for key in self._keys])

    def _heads(self, state: Arrays) -> Arrays:
        return {key: state[f"{HEAD}/{key}"] for key in self._keys}

    def _first(self, seed: int) -> Arrays:
        """Return the network that `start_from` names. Only an untrained one needs torch here."""
        settings, source = self.settings, self.settings.start_from
        if source != "nothing":
            start = read_model(STARTER if source == "auto" else Path(source).expanduser())
            if np.array_equal(_design(start.settings), _design(settings)):
                state = {name: array for name, array in start.arrays.items() if name != TAUGHT}
                for appliance, taught in zip(start.settings.outputs, start.arrays[TAUGHT], strict=True):
                    state[f"{TAUGHT}/{appliance.keys[0]}"] = np.array([taught])
                return state | {GRAPH: np.frombuffer(start.read_file(GRAPH), np.uint8)}
            if source != "auto":
                theirs = ", ".join(f"{name} = {getattr(start.settings, name)}" for name in _DESIGN_SETTINGS)
                raise SettingError(f"start_from: {source} has {theirs}; give [fedtp] the same")
        with naming_extras():
            from edge_sdk.methods.fedtp.training import graph, new_trunk

            file = graph(settings.channels, settings.attention, settings.views, settings.skips)
        return nest(TRUNK, new_trunk(settings, seed)) | {GRAPH: np.frombuffer(file, np.uint8)}


def _design(settings: FedTPSettings) -> Array:
    """Return the settings that weights are no use without."""
    return np.array([getattr(settings, name) for name in _DESIGN_SETTINGS], np.float64)
