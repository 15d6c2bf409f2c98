"""The default method, the coordinator half: add the homes' steps to the shipped head, and distil the ensemble.

A group's head is the sum of three parts:

- its start: a served file's head, or else the shipped one for its features, if there is one;
- its homes' steps. Each campaign lays down its own, while those of earlier ones fade. So a label that has been
  corrected or deleted stops counting, and noise does not pile up;
- a correction towards the ensemble on the public set. The ensemble is every group's head and the meters' soft labels,
  and it is how groups with other features learn from each other.

Arrays of scores have a column 0 for appliances outside the vocabulary.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from coordinator.methods.averaging import ROUNDING, weighted_mean
from coordinator.methods.base import CLEAR, Fleet, ImplausibleSum, Sum, Total
from coordinator.methods.gradient import GradientAggregator
from coordinator.methods.steps import MOST_FEATURES, Directions, stands_out
from edge_sdk.core.arrays import Array, Arrays, pack_arrays
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import WEIGHTED, nest, unnest, weighted_layout
from edge_sdk.learning.head import grow
from edge_sdk.learning.losses import softmax
from edge_sdk.learning.steps import DIRECTIONS, STEP, bounded_rows
from edge_sdk.methods.base import KNOWN
from edge_sdk.methods.fedkd import SOFT_LABELS
from edge_sdk.methods.heads import HEAD, OTHER, SHOWN, SUPPLY, THRESHOLD, HeadsSettings
from edge_sdk.methods.shipped import Prior
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

_STEPS = "heads/"
_LABELS_SHARE = 1 / 8  # Of a round's cost. The steps teach more, and get the rest.
_HALF_BELIEVED = 0.02  # The mean soft label at which a public row's labels count as much as the heads' opinions.
_LABELS_ABOVE, _NEVER_BEYOND = 3.0, 7.0  # In deviations of the noise: what is kept of a label, and what is refused.
_IDLE_HOMES = 5  # The mean step is taken as if so many more homes had sent none, or a few would move it too far.
_THRESHOLD = 0.5  # For a head that began at nothing. It shows about as few wrong names as the shipped one.
_PENALTY_A_ROW, _DISTILLING_STEPS = 0.01, 40


@dataclass(frozen=True)
class _Start:
    """The head that a group begins with, in the fleet's columns."""

    head: Array
    known: Array
    shown: Array
    threshold: float
    supply: int = 0
    """That of a shipped head."""


class Heads(GradientAggregator[HeadsSettings]):
    """The state holds, for the fleet and for each group:

    | `round`, `clear` | The rounds so far, and whether any had more signal than noise |
    | `labels/sum`, `/variance`, `/meters` | This campaign's soft labels, their noise, and how many went into them |
    | `GROUP/old`, `/new` | Features × columns: the steps of earlier campaigns, and of this one |
    | `GROUP/given`, `/named`, `/threshold` | From a served file, in place of the shipped head; otherwise zeros |
    | `GROUP/homes` | How many made its last step |
    | `GROUP/evidence`, `/count` | As `stands_out` takes them |
    """

    settings_type = HeadsSettings
    signatures = ("blocks", "harmonics", "vi", "mtf")
    needs_public = meters_need_public = joins_signatures = True
    needs_student = False
    homes_needed = 150
    noisy_defaults: ClassVar[Mapping[str, Any]] = {"learning_rate": 0.42}
    alone: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "distillation": 0.0}

    def __init__(self, settings: HeadsSettings) -> None:
        super().__init__(settings)
        self._directions = Directions(settings.directions)

    def starts_trained(self, state: Arrays, fleet: Fleet, group: str) -> bool:
        return _start(state, fleet, group) is not None

    def taught(self, model: Arrays) -> bool:
        return bool(model["round"] and model[KNOWN].any())

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        classes = len(fleet.vocabulary)
        shapes = dict.fromkeys(("round", "clear", "labels/variance", "labels/meters"), (1,))
        wanted: dict[str, tuple[int, ...]] = {**shapes, "labels/sum": (fleet.public_size, classes)}
        for name, group in fleet.groups.items():
            if (features := math.prod(group.shape)) > MOST_FEATURES:
                raise SettingError(f"heads takes {MOST_FEATURES} features at most, not {features}; try --method fedkd")
            wanted |= {f"{name}/{key}": (features, 1 + classes) for key in ("given", "old", "new")}
            wanted |= {f"{name}/{key}": (1,) for key in ("homes", "count", THRESHOLD)} | {f"{name}/named": (classes,)}
            wanted[f"{name}/evidence"] = (self.settings.directions, 1 + classes)
        kept = {name: state.get(name, np.zeros(shape)) for name, shape in wanted.items()}
        if any(np.greater(array.shape, wanted[name]).any() for name, array in kept.items()):
            raise SettingError("heads has learnt with more directions; restore them, or run `fedcoord rebuild heads`")
        return state | {name: grow(array, wanted[name]) for name, array in kept.items()}

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        cleared = {f"{group}/{key}": 0 * state[f"{group}/{key}"] for key in ("old", "new")}
        given = {"given": np.c_[model[OTHER], model[HEAD]], "named": model[SHOWN], THRESHOLD: model[THRESHOLD][None]}
        return state | cleared | nest(group, given)

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        if step >= self.settings.rounds or not (fleet.vocabulary and fleet.groups):
            return []
        planned = []
        for group in fleet.groups:
            like = np.empty((self._basis(fleet, group).shape[1], 1 + len(fleet.vocabulary)))
            request = Request(_STEPS + group, weighted_layout({STEP: like}, 1.001 * self.settings.clip))
            planned.append(Sum(request, (group,), share=1 - _LABELS_SHARE))
        if fleet.public_size and self.settings.distillation:
            request = Request(SOFT_LABELS, weighted_layout({SOFT_LABELS: state["labels/sum"]}, 1.001))
            planned.append(Sum(request, tuple(fleet.groups), clip=1.0, share=_LABELS_SHARE))
        nothing = np.zeros(len(fleet.vocabulary), bool)
        return [asked for each in planned for asked in self.asked(each, state, fleet, nothing)]

    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        place = int(state["round"][0]) % self.settings.rounds
        clear = np.maximum(state["clear"], any(total.signal >= CLEAR for total in totals.values()))
        state = state | {"round": state["round"] + 1, "clear": clear}
        for name, total in totals.items():
            if name == SOFT_LABELS:
                state |= nest("labels", _with_labels(unnest("labels", state), total, afresh=not place))
            else:
                group = name.removeprefix(_STEPS)
                state |= nest(group, self._with_step(unnest(group, state), total, self._basis(fleet, group), place))
        return state

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        start, head = _start(state, fleet, group), self.own_head(state, fleet, group)
        moved = bool(state["round"][0] and (state["clear"][0] or not start))
        if moved and self.settings.distillation and (ensemble := self.ensemble(state, fleet)) is not None:
            public, basis = bounded_rows(fleet.groups[group].public()), self._basis(fleet, group)
            move = _distilled(public @ basis, self.settings.sharpness * public @ head, ensemble)
            head += self.settings.distillation / self.settings.sharpness * basis.astype(float) @ move
        known, shown = self._names(state, fleet, group)
        return {
            HEAD: head[:, 1:].astype(np.float32),
            OTHER: head[:, :1].astype(np.float32),
            KNOWN: known,
            SHOWN: shown,
            THRESHOLD: np.array(start.threshold if start else _THRESHOLD),
            SUPPLY: np.array(start.supply if start else 0),
            "round": state["round"][0],
        }

    def files(self, state: Arrays, fleet: Fleet, group: str) -> dict[str, bytes]:
        return {DIRECTIONS: pack_arrays({DIRECTIONS: self._basis(fleet, group)})}

    def ensemble(self, state: Arrays, fleet: Fleet) -> Array | None:
        """Return public set × columns: what the fleet as a whole takes each row to be. None while it cannot say.

        Each group's head has a vote for each of its homes. Soft labels count for more the more homes know the row.
        """
        votes = np.zeros((fleet.public_size, 1 + len(fleet.vocabulary)))
        for name, group in fleet.groups.items() if fleet.public_size else ():
            if homes := state[f"{name}/homes"][0] + self.starts_trained(state, fleet, name):
                scores = bounded_rows(group.public()) @ self.own_head(state, fleet, name)
                votes += homes * softmax(self.settings.sharpness * scores)
        votes *= _HALF_BELIEVED / np.maximum(votes.sum(axis=1, keepdims=True), 1e-12)
        labels = unnest("labels", state)
        above_noise = np.maximum(labels["sum"] - _LABELS_ABOVE * np.sqrt(labels["variance"]), 0)
        votes[:, 1:] += above_noise / np.maximum(labels["meters"], 1)
        return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-12) if votes.any() else None

    def own_head(self, state: Arrays, fleet: Fleet, group: str) -> Array:
        """Return features × columns, before distillation. Steps wait until some round has been more than noise."""
        steps: Array = state[f"{group}/old"] + state[f"{group}/new"]
        start = _start(state, fleet, group)
        return np.asarray(start.head + state["clear"] * steps if start else steps)

    def _basis(self, fleet: Fleet, group: str) -> Array:
        return self._directions.of(fleet, group, _prior(fleet, group))

    def _names(self, state: Arrays, fleet: Fleet, group: str) -> tuple[Array, Array]:
        """Mark the appliances that a group's head knows, and those that it is trusted to name."""
        start, learnt = _start(state, fleet, group), self.learnt(state, fleet, group) & bool(state["round"][0])
        if start is None:
            return learnt, learnt
        if self.private:
            evident = (stands_out(state[f"{name}/evidence"], state[f"{name}/count"])[1:] for name in fleet.groups)
            learnt = np.any([*evident], axis=0) & bool(state["clear"][0])
        return learnt | start.known, learnt | start.shown

    def _with_step(self, own: Arrays, total: Total, basis: Array, place: int) -> Arrays:
        """Take one round's step. By the last of a campaign, earlier campaigns have faded by its share of signal."""
        old, new = (own["old"], own["new"]) if place else (own["old"] + own["new"], 0 * own["new"])
        step = weighted_mean(total, 1.001 * self.settings.clip)[0][STEP]
        step = step * total.meters / (total.meters + _IDLE_HOMES)
        own = own | {
            "old": old * (1 - total.signal / (self.settings.rounds - place)),
            "new": new + grow(self.settings.learning_rate * basis.astype(float) @ step, new.shape),
            "homes": np.array([total.meters * total.signal]),
        }
        if total.noise:
            evidence = grow(unnest(WEIGHTED, total.arrays)[STEP] / total.deviation, own["evidence"].shape)
            own |= {"evidence": own["evidence"] + evidence, "count": own["count"] + 1}
        return own


def _distilled(along: Array, logits: Array, ensemble: Array) -> Array:
    """Return directions × columns: the move of the logits that brings their softmax nearest to the ensemble.

    It minimises the cross-entropy plus a penalty on the move. The curvature of a softmax is at most ½ (Böhning, 1992),
    so one matrix serves every step, and each step is downhill.
    """
    penalty, move = _PENALTY_A_ROW * len(along), np.zeros((along.shape[1], logits.shape[1]))
    inverse = np.linalg.inv(along.T @ along / 2 + penalty * np.eye(along.shape[1]))
    for _ in range(_DISTILLING_STEPS):
        move += inverse @ (along.T @ (ensemble - softmax(logits + along @ move)) - penalty * move)
    return move


def _with_labels(kept: Arrays, total: Total, *, afresh: bool) -> Arrays:
    """Add a round's soft labels to the campaign's, once they have been checked."""
    labels = unnest(WEIGHTED, total.arrays)[SOFT_LABELS]
    slack = _NEVER_BEYOND * total.deviation + total.meters * ROUNDING
    too_long = not total.noise and np.linalg.norm(labels) > total.meters + slack * math.sqrt(labels.size)
    if too_long or labels.min(initial=0) < -slack or labels.sum(axis=1).max() > total.meters + slack * labels.shape[1]:
        raise ImplausibleSum("the soft labels are not a sum of probabilities")
    added = {"sum": grow(labels, kept["sum"].shape), "variance": total.deviation**2, "meters": total.meters}
    return {name: (0 if afresh else 1) * kept[name] + more for name, more in added.items()}


def _prior(fleet: Fleet, group: str) -> Prior | None:
    member = fleet.groups[group]
    return member.prior(fleet.supply, member.features.origin) if member.prior else None


def _start(state: Arrays, fleet: Fleet, group: str) -> _Start | None:
    if (named := state[f"{group}/named"] > 0).any():
        return _Start(state[f"{group}/given"], named, named, float(state[f"{group}/{THRESHOLD}"][0]))
    if (prior := _prior(fleet, group)) is None:
        return None
    # Shipped classes × vocabulary: the pairs that are one appliance. The other shipped classes go to column 0.
    same = np.equal.outer(*([name_key(name) for name in each.vocabulary] for each in (prior, fleet)))
    head = prior.head.weights @ np.c_[~same.any(axis=1), same]
    known, shown = (np.count_nonzero(rows, axis=0) > 0 for rows in (same, same[~prior.head.withheld]))
    return _Start(head, known, shown, prior.head.threshold, fleet.supply)
