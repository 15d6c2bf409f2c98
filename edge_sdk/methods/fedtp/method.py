"""FedTP-NILM: meters of watts train one network on their submeters, and the coordinator steps it with FedYogi.

A round has two secure sums. Every meter is in the last layer's, which it trains in numpy on a frozen trunk. Meters with
torch and the encoder `raw` train the whole network. The trunk has a sum of its own, so that the minimum cohort holds
among those, however many light meters there are.

The paper's equations 2 to 4 are `server_step`. Batch-norm statistics are averaged, not stepped.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, nest, unnest
from edge_sdk.core.sums import Request
from edge_sdk.methods.averaging import bounded_change, by_examples, mean_request, server_step, weighted_mean
from edge_sdk.methods.base import CLEAR, Contribution, Export, Fleet, Local, Sum, Total
from edge_sdk.methods.fedtp import head
from edge_sdk.methods.fedtp.model import (
    GRAPH,
    HEAD,
    SOURCE,
    STARTER,
    TAUGHT,
    TRUNK,
    FedTPModel,
    read_model,
)
from edge_sdk.methods.fedtp.settings import WHOLE, FedTPSettings
from edge_sdk.methods.fedtp.task import SeriesTask
from edge_sdk.methods.fedtp.validation import Plateau, Validation, split
from edge_sdk.methods.fedtp.windows import Windows
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.method import Method
from firmware_bridge.core.errors import SettingError

if TYPE_CHECKING:
    from edge_sdk.methods.fedtp.training import NetworkTrainer

_DESIGN, _ROUNDS, _MOMENTS = "design", "rounds", "moments"
_DESIGN_SETTINGS = ("period_s", "scale_w", "channels", "attention", "views", "skips")
"""The settings that weights are no use without."""
_PLATEAU = "plateau"
_LEAST_PACE = 0.05  # The pace is the share of `learning_rate` that a round trains at.
_PERSONAL_RATE = 0.02


@dataclass(frozen=True)
class FedTP(FedTPSettings, Method):
    """One network for all groups. The state holds `trunk/…`, and `head/…` and `taught/…` by appliance."""

    personal = True
    task_type = SeriesTask
    model_scope = "fleet"
    solo_settings: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "server": "average"}
    # FedYogi scales each step up to the same size, which would undo the shrinking of a noisy one.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {"rounds": 10, "server": "average", "clip": 0.3}

    # The meter half.

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        model = FedTPModel.of(learner)
        if not requests:
            return Contribution({}, self._personalised(model, local, whole=learner.header.features.encoder == WHOLE))
        examples, validation = local.examples, None
        parameters = next(iter(requests.values())).parameters
        if self.schedule == "plateau":
            examples, later = split(examples, self)
            if len(later):
                plateau = Plateau.resumed(local.personal.get(_PLATEAU), int(parameters["round"]))
                validation = Validation(later, self, plateau, model.graph)
        windows = Windows(examples, self, local.rng)
        if not len(windows.labelled):
            return Contribution({})
        pace = validation.plateau.pace if validation else float(parameters["pace"])
        trainer = self._trainer(model, pace, whole=TRUNK in requests)
        for _ in range(self.epochs):
            for _ in range(self.steps):
                trainer.step(windows.batch(), self.learning_rate * pace)
            if validation:
                pace = validation.after_epoch(*trainer.result())
        weights, layer = validation.best if validation else trainer.result()
        trained = {TRUNK: weights, HEAD: head.unstacked(layer, model.keys)}
        sums = {}
        for part, request in requests.items():
            change = bounded_change(trained[part], unnest(part, model.arrays), self.max_change)
            sums[part] = by_examples(change, request, local.declared)
        return Contribution(sums, local.personal | {_PLATEAU: validation.plateau.kept()} if validation else {})

    def class_probabilities(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        """Return time × appliances: the chance that each is ON."""
        return FedTPModel.of(learner).estimate(x, personal)[0]

    def _trainer(self, model: FedTPModel, pace: float, *, whole: bool) -> "head.HeadTrainer | NetworkTrainer":
        if not whole:
            return head.HeadTrainer(model.weights, model.layer, model.trunk)
        from edge_sdk.methods.fedtp.training import NetworkTrainer  # It loads torch.

        return NetworkTrainer(model.weights, model.layer, self, pace)

    def _personalised(self, model: FedTPModel, local: Local, *, whole: bool) -> Arrays:
        """Fit the model to this house, for the appliances that it has seen ON: all of it, or the last layer."""
        windows, steps = Windows(local.examples, self, local.rng), self.personal_steps
        if not len(windows.labelled):
            return {}
        schedule = {name: kept for name, kept in local.personal.items() if name == _PLATEAU}
        if not steps:
            return schedule
        trainer, rate = self._trainer(model, 1.0, whole=whole), self.learning_rate if whole else _PERSONAL_RATE
        for step in range(steps):
            trainer.step(windows.batch(augment=False), rate * (1 - step / steps))
        weights, layer = trainer.result()
        own = nest(TRUNK, weights if whole else {}) | nest(HEAD, head.unstacked(layer, model.keys))
        return schedule | own | {SOURCE: model.fingerprint, TAUGHT: windows.taught}

    # The coordinator half.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        stored = state.get(_DESIGN, np.zeros(0))
        # A state from before `views` and `skips` could be turned off lists neither, and has both.
        stored = np.pad(stored, (0, len(_DESIGN_SETTINGS) - len(stored)), constant_values=True)
        if not np.array_equal(stored, _design(self)):
            state = self._first_state(fleet.seed) | {_ROUNDS: np.zeros(1, np.int64)}
        untaught: Arrays = {}
        for key in self.head_keys:
            untaught[f"{HEAD}/{key}"] = head.new_head(2 * self.channels)
            untaught[f"{TAUGHT}/{key}"] = np.zeros(1, bool)
        return untaught | state | {_DESIGN: _design(self)}

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        parameters: dict[str, float] = {"pace": 1.0, "round": step}
        if self.schedule == "cosine":
            progress = min(int(state[_ROUNDS][0]) / self.rounds, 1)
            parameters = {"pace": max((1 + math.cos(math.pi * progress)) / 2, _LEAST_PACE)}

        def change_of(part: str, arrays: Arrays, groups: Iterable[str]) -> Sum:
            request = mean_request(part, arrays, self.max_change, **parameters)
            return Sum(request, tuple(groups), share=0.5, known=self._taught(state))

        sums = [change_of(HEAD, self._heads(state), fleet.groups)]
        whole = [name for name, group in fleet.groups.items() if group.profile.encoder == WHOLE]
        # Noise in each of the trunk's many weights would spoil a trained one.
        if whole and not (self.private and self._pretrained):
            sums.append(change_of(TRUNK, unnest(TRUNK, state), whole))
        return sums

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        change: Arrays = {}
        for part, total in totals.items():
            change |= nest(part, weighted_mean(total, self.max_change)[0])
        statistics = [name for name in change if name.startswith(TRUNK) and ".running_" in name]
        stepped, moments = server_step(state, change, unnest(_MOMENTS, state), self, statistics)
        for name in statistics:
            if name.endswith("_var"):  # Rounding in the sum can take a variance of zero below it.
                stepped[name] = stepped[name].clip(0)
        taught = self._taught(state)
        if HEAD in totals and (totals[HEAD].signal >= CLEAR or not taught.any()):
            stepped |= self._stored(taught | self.teachable_classes(state, fleet, next(iter(fleet.groups))))
        return stepped | nest(_MOMENTS, moments) | {_ROUNDS: state[_ROUNDS] + 1}

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        taught = self._taught(state)
        arrays = nest(TRUNK, unnest(TRUNK, state)) | nest(HEAD, self._heads(state)) | {TAUGHT: taught}
        return Export(arrays, bool(taught.any()), {GRAPH: state[GRAPH].tobytes()}, self._pretrained)

    def resume_from(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        own = self.export_model(state, fleet, group).arrays
        if own.keys() != model.keys() or any(own[name].shape != model[name].shape for name in own):
            return None
        return state | {name: array for name, array in model.items() if name != TAUGHT} | self._stored(model[TAUGHT])

    @property
    def _pretrained(self) -> bool:
        return self.start_from != "nothing"

    def _heads(self, state: Arrays) -> Arrays:
        return {key: state[f"{HEAD}/{key}"] for key in self.head_keys}

    def _taught(self, state: Arrays) -> Array:
        return np.concatenate([state[f"{TAUGHT}/{key}"] for key in self.head_keys])

    def _stored(self, taught: Array) -> Arrays:
        """The state marks each appliance by its name, so that the operator can add and remove them."""
        return {f"{TAUGHT}/{key}": taught[at : at + 1] for at, key in enumerate(self.head_keys)}

    def _first_state(self, seed: int) -> Arrays:
        """Return the network that `start_from` names. Only an untrained one needs torch here."""
        source = self.start_from
        if self._pretrained:
            start = read_model(STARTER if source == "auto" else Path(source).expanduser())
            if np.array_equal(_design(start.settings), _design(self)):
                state = {name: array for name, array in start.arrays.items() if name != TAUGHT}
                for key, taught in zip(start.keys, start.arrays[TAUGHT], strict=True):
                    state[f"{TAUGHT}/{key}"] = np.array([taught])
                return state | {GRAPH: np.frombuffer(start.graph, np.uint8)}
            if source != "auto":
                theirs = ", ".join(f"{name} = {getattr(start.settings, name)}" for name in _DESIGN_SETTINGS)
                raise SettingError(f"start_from: {source} has {theirs}; give [fedtp] the same")
        from edge_sdk.methods.fedtp.training import graph, new_trunk  # It loads torch.

        file = graph(self.channels, self.attention, self.views, self.skips)
        return nest(TRUNK, new_trunk(self, seed)) | {GRAPH: np.frombuffer(file, np.uint8)}


def _design(settings: FedTPSettings) -> Array:
    return np.array([getattr(settings, name) for name in _DESIGN_SETTINGS], np.float64)
