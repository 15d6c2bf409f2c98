"""`heads`, the default method: meters train only a linear head on frozen features, and the fleet distils across groups.

In each round:

1. A meter sends a *step* for the head of its own group (`steps`).
2. It also sends *soft labels* for the public set, from a head that it has fitted to its own examples. A label counts
   less the further the public example is from any of its own. They reach the groups whose features are not its own.
3. The coordinator refuses soft labels that could not be a sum of probabilities, and keeps what stands out of the noise.
4. It moves each head towards the *ensemble* on the public set: every group's head, and the soft labels.

So a group's head is the sum of three parts: its start, which is a served file's head or else the shipped one; its
homes' steps; and the move towards the ensemble. A meter keeps nothing between rounds, and each training job's steps
replace those of the last, as far as they stand out of the noise. So a label that has been corrected or deleted stops
counting, and noise does not pile up.

Arrays of scores have a column 0 for appliances outside the vocabulary, which lets a head say that it knows no name.
The defaults were chosen on simulated appliances, and on the 36 houses of PLAID's table that the results do not test.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow, nest, unnest
from edge_sdk.core.settings import Range
from edge_sdk.core.sums import Request
from edge_sdk.learning.head import known_probabilities, ridge_solution
from edge_sdk.learning.losses import softmax
from edge_sdk.methods.averaging import ROUNDING, WEIGHTED, mean_request, weighted
from edge_sdk.methods.base import CLEAR, KNOWN, SUPPLY, Contribution, Export, Fleet, ImplausibleSum, Local, Sum, Total
from edge_sdk.methods.census import CLASSES
from edge_sdk.methods.fedkd import SOFT_LABELS, familiarity
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.method import Method
from edge_sdk.methods.shipped import Prior
from edge_sdk.methods.steps import (
    MARGIN,
    MOST_FEATURES,
    STEP,
    HeadSteps,
    SteppedHead,
    basis_file,
    basis_of,
    bounded_rows,
    home_step,
)
from edge_sdk.methods.tasks import Task
from edge_sdk.protocol.noise import clipped
from firmware_bridge.core.errors import SettingError

HEAD, OTHER = "head", "other"
"""In a model: features × vocabulary, and the features × 1 of column 0."""
SHOWN, THRESHOLD = "shown", "threshold"
"""In a model: marks the names that a meter may show; and the least score for that."""

_STEP_SUMS = "heads/"
_OWN_PENALTY = 1.0  # Of the head that a home fits to its own examples. Each of those is several units long.
_REACH = 0.3  # Of `familiarity`.
_LABELS_SHARE = 1 / 8  # Of a round's privacy cost. The steps teach more, and get the rest.
_HALF_BELIEVED = 0.02  # The mean soft label at which a public row's labels count as much as the heads' answers.
_LABELS_ABOVE, _NEVER_BEYOND = 3.0, 7.0  # In deviations of the noise: what is kept of a label, and what is refused.
_IDLE_HOMES = 5  # The mean step is taken as if so many more homes had sent none, or a few would move it too far.
_THRESHOLD = 0.5  # For a head that began at nothing. It shows about as few wrong names as the shipped one.
_PENALTY_A_ROW, _DISTILLING_STEPS = 0.01, 40


class _EncodedEvents(Task):
    """A linear head can do nothing with one raw cycle of current."""

    signatures = ("blocks", "harmonics", "vi", "mtf")


@dataclass(frozen=True)
class _FirstHead:
    """The head that a group begins with, in the fleet's columns."""

    weights: Array
    known: Array
    shown: Array
    threshold: float
    supply: int = 0
    """That of a shipped head."""


@dataclass(frozen=True)
class Heads(SteppedHead, Method):
    """The `[heads]` table. Beside each group's `HeadSteps`, the state holds:

    | `round` | The rounds so far |
    | `labels/sum`, `/variance`, `/meters` | This job's soft labels, their noise, and how many went into them |
    | `labels/clear` | 1 once a sum of soft labels has had more signal than noise |
    | `GROUP/given`, `/named`, `/threshold` | From a served file, in place of the shipped head; otherwise zeros |
    """

    distillation: Annotated[float, Range(0, 1)] = 1.0
    """How far each head is moved towards the fleet's ensemble, from 0 to 1. At 0 no soft labels are sent."""

    task_type = _EncodedEvents
    model_scope = "fleet"
    public_set = "meters"
    wants_student = False
    homes_needed = 150
    noisy_defaults: ClassVar[Mapping[str, Any]] = {"learning_rate": 0.42}
    solo_settings: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "distillation": 0.0}

    # The meter half.

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not (requests and len(local.examples)):
            return Contribution({})
        rows, columns = bounded_rows(local.examples.x), local.examples.y + 1
        sums, basis = {}, basis_of(learner).astype(float)
        along, logits = rows @ basis, self._logits(learner, rows)
        for name, request in requests.items():
            if name == SOFT_LABELS:
                errors = np.eye(logits.shape[1])[columns] - softmax(logits)  # Of the fleet's head, in this home.
                move = basis @ ridge_solution(along, errors, _OWN_PENALTY)
                part, clip = {SOFT_LABELS: self._soft_labels(learner, move, rows, bounded_rows(local.public()))}, 1.0
            else:
                # An exact sum leaves out appliances that few homes hold. With no example to speak for them, their
                # scores would only be pushed down, so they are left out of the softmax too.
                every = np.arange(-1, learner.classes)
                admitted = np.isin(every, request.parameters.get(CLASSES, every))
                part, clip = {STEP: home_step(along, np.where(admitted, logits, -np.inf), columns)}, self.clip
            # It is clipped in an exact sum too, so that no home counts for more than another.
            sums[name] = weighted(clipped(part, {}, clip), 1.0, request)
        return Contribution(sums)

    def class_probabilities(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        return known_probabilities(self._logits(learner, bounded_rows(x))[:, 1:], learner.arrays[KNOWN])

    def naming_scores(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        scores = self._logits(learner, bounded_rows(x)) / (self.sharpness * learner.arrays[THRESHOLD])
        hidden = np.r_[True, ~learner.arrays[SHOWN]]  # A name that may not be shown counts as any other appliance.
        return np.column_stack([scores[:, hidden].max(axis=1), np.where(hidden, 0, scores)[:, 1:]])

    def _logits(self, learner: Learner, rows: Array) -> Array:
        logits: Array = self.sharpness * np.hstack([rows @ learner.arrays[OTHER], rows @ learner.arrays[HEAD]])
        return logits

    def _soft_labels(self, learner: Learner, move: Array, rows: Array, public: Array) -> Array:
        """Return public set × vocabulary, from the fleet's head with a home's `move`, features × columns."""
        said = softmax(self._logits(learner, public) + self.sharpness * (public @ move))
        return np.asarray(said[:, 1:] * familiarity(public, rows, _REACH)[:, None])

    # The coordinator half.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        classes = len(fleet.vocabulary)
        shapes: dict[str, tuple[int, ...]] = {"labels/sum": (fleet.public_size, classes)}
        shapes |= dict.fromkeys(("round", "labels/variance", "labels/meters", "labels/clear"), (1,))
        for name, group in fleet.groups.items():
            features = math.prod(group.shape)
            if features > MOST_FEATURES:
                raise SettingError(f"heads takes {MOST_FEATURES} features at most, not {features}; try --method fedkd")
            shapes[f"{name}/given"] = (features, 1 + classes)
            shapes[f"{name}/named"] = (classes,)
            shapes[f"{name}/{THRESHOLD}"] = (1,)
            state = state | HeadSteps.prepared(state, name, self._basis(fleet, name), 1 + classes).stored(name)
        return state | {name: grow(state.get(name, np.zeros(shape)), shape) for name, shape in shapes.items()}

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        sums = []
        for group in fleet.groups:
            request = self.step_request(_STEP_SUMS + group, HeadSteps.of(state, group))
            sums.append(Sum(request, (group,), share=1 - _LABELS_SHARE))
        if fleet.public_size and self.distillation:
            request = mean_request(SOFT_LABELS, {SOFT_LABELS: state["labels/sum"]}, MARGIN)
            sums.append(Sum(request, tuple(fleet.groups), clip=1.0, share=_LABELS_SHARE))
        return sums

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        step = int(state["round"][0]) % self.rounds
        state = state | {"round": state["round"] + 1}
        for name, total in totals.items():
            if name == SOFT_LABELS:
                state |= nest("labels", _with_labels(unnest("labels", state), total, afresh=step == 0))
                continue
            group = name.removeprefix(_STEP_SUMS)
            steps = HeadSteps.of(state, group)
            if step == 0:
                steps = replace(steps, earlier=steps.change, latest=0 * steps.latest)
            # By a job's last round, the earlier jobs have faded by its share of signal.
            steps = replace(steps, earlier=steps.earlier * (1 - total.signal / (self.rounds - step)))
            rate = self.learning_rate * total.meters / (total.meters + _IDLE_HOMES)
            state |= steps.taken(total, self._basis(fleet, group), rate, self.clip).stored(group)
        return state

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        first, basis = _first_head(state, fleet, group), self._basis(fleet, group)
        head = self.own_head(state, fleet, group)
        trained = bool(state["round"][0])
        moved = trained and (first is None or _clear(state, fleet))
        if moved and self.distillation and (ensemble := self.ensemble(state, fleet)) is not None:
            public = bounded_rows(fleet.groups[group].public())
            move = _distilled(public @ basis, self.sharpness * public @ head, ensemble)
            head += self.distillation / self.sharpness * basis.astype(float) @ move
        known, shown = self._names(state, fleet, group, first)
        arrays = {
            HEAD: head[:, 1:].astype(np.float32),
            OTHER: head[:, :1].astype(np.float32),
            KNOWN: known,
            SHOWN: shown,
            THRESHOLD: np.array(first.threshold if first else _THRESHOLD),
            SUPPLY: np.array(first.supply if first else 0),
            "round": state["round"][0],
        }
        return Export(arrays, trained and bool(known.any()), basis_file(basis), pretrained=first is not None)

    def resume_from(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        steps = HeadSteps.of(state, group)
        cleared = replace(steps, earlier=0 * steps.earlier, latest=0 * steps.latest)
        given = {"given": np.c_[model[OTHER], model[HEAD]], "named": model[SHOWN], THRESHOLD: model[THRESHOLD][None]}
        return state | cleared.stored(group) | nest(group, given)

    def own_head(self, state: Arrays, fleet: Fleet, group: str) -> Array:
        """Return features × columns, before distillation. A trained start takes no step until some round is clear."""
        first, change = _first_head(state, fleet, group), HeadSteps.of(state, group).change
        return np.asarray(first.weights + _clear(state, fleet) * change) if first else change

    def ensemble(self, state: Arrays, fleet: Fleet) -> Array | None:
        """Return public set × columns: what the fleet as a whole takes each row to be. None while it cannot say.

        Each group's head has a vote for each of its homes. Soft labels count for more the more homes know the row.
        """
        if not fleet.public_size:
            return None
        votes = np.zeros((fleet.public_size, 1 + len(fleet.vocabulary)))
        for name, group in fleet.groups.items():
            homes = HeadSteps.of(state, name).homes[0] + (_first_head(state, fleet, name) is not None)
            if homes:
                scores = bounded_rows(group.public()) @ self.own_head(state, fleet, name)
                votes += homes * softmax(self.sharpness * scores)
        votes *= _HALF_BELIEVED / np.maximum(votes.sum(axis=1, keepdims=True), 1e-12)
        labels = unnest("labels", state)
        above_noise = np.maximum(labels["sum"] - _LABELS_ABOVE * np.sqrt(labels["variance"]), 0)
        votes[:, 1:] += above_noise / np.maximum(labels["meters"], 1)
        return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-12) if votes.any() else None

    def _basis(self, fleet: Fleet, group: str) -> Array:
        return self.basis(fleet, group, _prior(fleet, group))

    def _names(self, state: Arrays, fleet: Fleet, group: str, first: _FirstHead | None) -> tuple[Array, Array]:
        """Mark the appliances that a group's head knows, and those that it is trusted to name.

        Beside a trained start, a new appliance needs its holders or, with noise, steps that stand out in some group.
        """
        learnt = self.teachable_classes(state, fleet, group) & bool(state["round"][0])
        if first is None:
            return learnt, learnt
        if self.private:
            evident = [HeadSteps.of(state, name).stands_out[1:] for name in fleet.groups]
            learnt = np.any(evident, axis=0) & _clear(state, fleet)
        return learnt | first.known, learnt | first.shown


def _clear(state: Arrays, fleet: Fleet) -> bool:
    """Whether any sum of any group has had more signal than noise."""
    return bool(state["labels/clear"][0]) or any(HeadSteps.of(state, group).clear[0] for group in fleet.groups)


def _distilled(along: Array, logits: Array, ensemble: Array) -> Array:
    """Return directions × columns: the move of the logits that brings their softmax nearest to the ensemble.

    It minimises the cross-entropy plus a penalty on the move. The curvature of a softmax is at most ½ (Böhning, 1992),
    so one matrix serves every step, and each step is downhill.
    """
    penalty = _PENALTY_A_ROW * len(along)
    inverse = np.linalg.inv(along.T @ along / 2 + penalty * np.eye(along.shape[1]))
    move = np.zeros((along.shape[1], logits.shape[1]))
    for _ in range(_DISTILLING_STEPS):
        move += inverse @ (along.T @ (ensemble - softmax(logits + along @ move)) - penalty * move)
    return move


def _with_labels(kept: Arrays, total: Total, *, afresh: bool) -> Arrays:
    """Add a round's soft labels to the job's, once they have been checked."""
    labels = unnest(WEIGHTED, total.arrays)[SOFT_LABELS]
    slack = _NEVER_BEYOND * total.deviation + total.meters * ROUNDING
    too_long = not total.noise and np.linalg.norm(labels) > total.meters + slack * math.sqrt(labels.size)
    too_heavy = labels.sum(axis=1).max() > total.meters + slack * labels.shape[1]
    if too_long or too_heavy or labels.min(initial=0) < -slack:
        raise ImplausibleSum("the soft labels are not a sum of probabilities")
    added = {"sum": grow(labels, kept["sum"].shape), "variance": total.deviation**2, "meters": total.meters}
    summed = {name: (not afresh) * kept[name] + more for name, more in added.items()}
    return summed | {"clear": np.maximum(kept["clear"], total.signal >= CLEAR)}


def _prior(fleet: Fleet, group: str) -> Prior | None:
    """An encoder that the fleet has retrained keeps the shipped head of the one that it began as."""
    member = fleet.groups[group]
    return member.prior(fleet.supply, member.features.origin) if member.prior else None


def _first_head(state: Arrays, fleet: Fleet, group: str) -> _FirstHead | None:
    named = state[f"{group}/named"] > 0
    if named.any():
        return _FirstHead(state[f"{group}/given"], named, named, float(state[f"{group}/{THRESHOLD}"][0]))
    if (prior := _prior(fleet, group)) is None:
        return None
    same = prior.same_names(fleet.vocabulary)
    weights = prior.head.weights @ np.c_[~same.any(axis=1), same]  # The other shipped classes go to column 0.
    known, shown = same.any(axis=0), same[~prior.head.withheld].any(axis=0)
    return _FirstHead(weights, np.asarray(known), np.asarray(shown), prior.head.threshold, fleet.supply)
