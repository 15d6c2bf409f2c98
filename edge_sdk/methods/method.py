"""`Method`: the one interface behind every learning method, built in or a plug-in.

A fleet makes six calls, in this order:

    coordinator   prepare_state -> plan_sums                 apply_totals -> export_model
                                       |                          ^               |
    meter                              +-> answer_sums -> (sum) --+               +-> class_probabilities

Their defaults run the commonest kind of method, one model for each group and one mean a round, by way of five simpler
calls: `start`, `sends`, `train`, `update` and `predict`. So a small method defines those, and one that needs several
sums, the public set or files of its own replaces the six.

A method holds only its settings. The coordinator's memory is the `state`, which is stored after each round, and a
meter's is its personal arrays. A method does no I/O, and never sees the masks or the privacy noise.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, corner, grow, nest, unnest
from edge_sdk.core.sums import Request
from edge_sdk.features.encoders.images import is_image
from edge_sdk.learning.head import known_probabilities
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods.averaging import bounded_change, by_examples, mean_request, weighted_mean
from edge_sdk.methods.base import KNOWN, Contribution, Export, Fleet, Group, Local, Sum, Total
from edge_sdk.methods.census import Census
from edge_sdk.methods.confidence import cautious_scores
from edge_sdk.methods.tasks import Task
from firmware_bridge.core.errors import SettingError

if TYPE_CHECKING:
    from edge_sdk.methods.learner import Learner

# The default calls keep `GROUP/model/…`, `GROUP/sent/…` and `GROUP/known` on the coordinator, and `memory/…` with the
# number of `classes` that it was made for on a meter.
_MODEL, _SENT, _MEMORY, _CLASSES = "model", "sent", "memory", "classes"


def is_private(settings: Mapping[str, Any]) -> bool:
    """Whether a method with these settings adds noise."""
    return not settings.get("exact_sums") or settings.get("epsilon") is not None


@dataclass(frozen=True)
class Method(SumSettings):
    """A federated method: both its halves, on numpy arrays. Its fields are its settings.

    Define `start`, `train` and `predict`. In a round each meter then runs `train`, the secure sum takes the mean of the
    results, and the coordinator runs `update`. A model is a dictionary of float32 arrays. Those whose names start with
    `_` stay on the coordinator. Each of these calls gets its own copy of the model.

    For more than that, replace the calls that make those: `prepare_state`, `plan_sums`, `apply_totals` and
    `export_model` on the coordinator, and `answer_sums` and `class_probabilities` on a meter. They must not change the
    arrays that they are given.
    """

    version: int = 1
    """Give it a new default when a change must not be mixed with the old code. Meters with another stand aside."""

    personal: ClassVar[bool] = False
    """Whether predictions read a meter's own state, so that an experiment should score each on its own examples."""
    task_type: ClassVar[type[Task]] = Task
    """What an example is. By default it is a switching event, to be named."""
    model_scope: ClassVar[Literal["group", "widths", "fleet"]] = "group"
    """Who learns their appliances together: each group, the groups that differ only in width, or all of them."""
    public_set: ClassVar[Literal["unused", "coordinator", "meters"]] = "unused"
    """Who reads the public set. With `meters`, both halves do."""
    wants_student: ClassVar[bool] = True
    """Whether a meter that has the method's model is also sent the distilled one."""
    homes_needed: ClassVar[int] = 500
    """About how many homes it takes to learn through the default noise. It sets `Total.signal`."""
    noisy_defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings whose defaults are different with noise."""
    solo_settings: ClassVar[Mapping[str, Any]] = {"min_holders": 1}
    """Settings that let one holder of examples train by itself, as the baselines `local` and `central` do."""

    # The five calls of a simple method.

    def start(self, shape: tuple[int, ...], classes: int, rng: "np.random.Generator") -> Arrays:
        """On the coordinator: return the first model.

        It is called again when the fleet gains an appliance, and what was learnt is copied into each array's start.

        Args:
            shape: Of one example.
            classes: How many appliances the fleet has.
            rng: Seeded for the fleet.
        """
        raise NotImplementedError

    def sends(self, model: Arrays) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array that `train` returns. By default they are the model's."""
        return {name: array.shape for name, array in model.items()}

    def train(self, model: Arrays, x: Array, y: Array, memory: Arrays, rng: "np.random.Generator") -> Arrays:
        """On a meter: return the arrays that `sends` declares, each within ±`max_change`.

        Args:
            model: The fleet's.
            x: This meter's examples, one a row.
            y: The class of each, from 0.
            memory: Change it to keep arrays for the next round. It never leaves the meter. It is empty at first, and
                again when the fleet gains an appliance.
            rng: Seeded for this meter and round.
        """
        raise NotImplementedError

    def update(self, model: Arrays, mean: Arrays) -> Arrays:
        """On the coordinator: return the arrays of the model that change. By default the mean is added to them.

        Args:
            model: The present one.
            mean: Of what the meters' `train` returned. With noise, each home's arrays are cut to the length `clip`,
                and the mean is shrunk by its share of noise. In exact sums, homes weigh by their examples.
        """
        return {name: model[name] + change for name, change in mean.items()}

    def predict(self, model: Arrays, x: Array, memory: Arrays) -> Array:
        """Return rows × classes of scores, which a softmax turns into probabilities. A new house has no memory."""
        raise NotImplementedError

    # The six calls that a fleet makes.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        """On the coordinator: start from an empty state, or make room for new groups and appliances, losing nothing.

        Returns:
            The state. Names that start with `census/` are the fleet's own, and are kept whatever it returns.
        """
        classes = len(fleet.vocabulary)
        for name, group in fleet.groups.items():
            model = _checked("start", self.start(group.shape, classes, np.random.default_rng(fleet.seed)))
            known = state.get(f"{name}/{KNOWN}", np.zeros(0, bool))
            if learnt := unnest(f"{name}/{_MODEL}", state):
                _carry_over(learnt, model, grown=classes > len(known))
            # The shapes are kept, so that `sends` need not run each time that a round is considered.
            sent = {key: np.array(shape, np.int64) for key, shape in self.sends(_shared(model)).items()}
            state = {key: array for key, array in state.items() if not key.startswith(f"{name}/{_SENT}/")}
            state |= nest(name, nest(_MODEL, model) | nest(_SENT, sent) | {KNOWN: grow(known, (classes,))})
        return state

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        """On the coordinator: return the secure sums of a round. With none, the training job ends.

        Args:
            state: As the last round left it.
            fleet: Its groups and appliances.
            step: The job's rounds so far, from 0 to below `rounds`.
        """
        sums = []
        for name in fleet.groups:
            like = {key: np.empty(shape) for key, shape in unnest(f"{name}/{_SENT}", state).items()}
            sums.append(Sum(mean_request(name, like, self.max_change), (name,), known=state[f"{name}/{KNOWN}"]))
        return sums

    def answer_sums(self, learner: "Learner", requests: Mapping[str, Request], local: Local) -> Contribution:
        """On a meter: train once, and fill the layout of each request.

        Args:
            learner: The group's model, as `export_model` gave it.
            requests: By name, those of the sums that cover this meter. With none, train only the personal state.
            local: The meter's examples, of which an exact sum may admit none, and what it kept from the last round.
        """
        if not (requests and len(local.examples)):
            return Contribution({})
        examples, memory = local.examples, _memory(learner, local.personal)
        trained = self.train(_model(learner), examples.x.copy(), examples.y.copy(), memory, local.rng)
        sent = _checked("train", trained, self.sends(_model(learner)))
        sent = bounded_change(sent, dict.fromkeys(sent, np.zeros(())), self.max_change)
        sums = {name: by_examples(sent, request, local.declared) for name, request in requests.items()}
        if not (memory or local.personal):
            return Contribution(sums)
        return Contribution(sums, nest(_MEMORY, _checked("memory", memory)) | {_CLASSES: np.array(learner.classes)})

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        """On the coordinator: return the next state.

        Args:
            state: The present one.
            totals: By request name, those of the round's sums that completed.
            fleet: Its groups and appliances.

        Raises:
            ImplausibleSum: No honest meters could have made one of the totals.
        """
        for name, total in totals.items():
            model = unnest(f"{name}/{_MODEL}", state)
            mean, _ = weighted_mean(total, self.max_change)
            changed = _checked("update", self.update(_copied(model), mean))
            model = _checked("update", model | changed, {key: array.shape for key, array in model.items()})
            known = state[f"{name}/{KNOWN}"] | self.teachable_classes(state, fleet, name)
            state = state | nest(name, nest(_MODEL, model) | {KNOWN: known})
        return state

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        """On the coordinator: return what the meters of one group receive. Its arrays include `known`."""
        known = state[f"{group}/{KNOWN}"]
        model = _shared(unnest(f"{group}/{_MODEL}", state))
        return Export(nest(_MODEL, model) | {KNOWN: known}, taught=bool(known.any()))

    def class_probabilities(self, learner: "Learner", x: Array, personal: Arrays) -> Array:
        """On a meter: return rows × classes. A class that nothing has taught gets zero.

        Args:
            learner: The group's model.
            x: Features, one row an example.
            personal: What `answer_sums` kept, perhaps under a shorter vocabulary. Empty in a house that took no part.
        """
        known, shape = learner.arrays[KNOWN], (len(x), learner.classes)
        if not known.any():
            return np.zeros(shape)
        scores = self.predict(_model(learner), x.copy(), _memory(learner, personal))
        return known_probabilities(_checked("predict", {"scores": scores}, {"scores": shape})["scores"], known)

    # Calls that few methods need to replace.

    def naming_scores(self, learner: "Learner", x: Array, personal: Arrays) -> Array:
        """On a meter: return rows × (1 + classes) of scores to name by. Column 0 is for any other appliance.

        A name is shown if its score, plus its lead over the next, reaches 1. The default cannot tell an appliance that
        it has never seen. So while it knows under half of the fleet's, it names only what the shipped model does not.
        """
        known = int(np.count_nonzero(learner.arrays.get(KNOWN, ())))
        return cautious_scores(self.class_probabilities(learner, x, personal), known)

    def standalone_model(self, learner: "Learner", personal: Arrays) -> Arrays:
        """On a meter: return the arrays to save as a file. They are the group's, unless each meter has only its own."""
        return learner.arrays

    def resume_from(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        """On the coordinator: return the state from which a group trains on from a saved model; None if it cannot.

        The model may know only the first names of the vocabulary, since `prepare_state` is called next.
        """
        if not unnest(_MODEL, model) or len(model[KNOWN]) != len(fleet.vocabulary):
            return None  # The arrays that stay on the coordinator could not be matched to fewer classes.
        return state | nest(group, model)

    def default_encoder(self, signature: str) -> str:
        """Return the encoder for meters that name none."""
        if self.task_type.encoders:
            return self.task_type.encoders[0]
        if signature == "harmonics":
            return "kernel"
        return "builtin" if signature == "blocks" or is_image(signature) else "raw"

    def resolved_settings(self, group: Group) -> dict[str, Any]:
        """Return what the settings that were left open come to for a group, for an experiment's report."""
        return {}

    # What a method may ask.

    @property
    def private(self) -> bool:
        """Whether its sums carry noise. A method then only plans them, and uses `Total.signal` of each step."""
        return is_private({"exact_sums": self.exact_sums, "epsilon": self.epsilon})

    def family_of(self, group: Group) -> str:
        """Name the groups that learn their appliances together with this one, as `model_scope` says."""
        if self.model_scope == "widths":
            return replace(group.profile, width=1.0).group
        return group.profile.group if self.model_scope == "group" else "fleet"

    def census_of(self, state: Arrays, fleet: Fleet, group: str) -> Census:
        """Return what the homes of a group's family have declared for exact sums."""
        task = self.task_type(self, fleet.vocabulary)
        return Census.of(state, self.family_of(fleet.groups[group]), len(task.names))

    def teachable_classes(self, state: Arrays, fleet: Fleet, group: str) -> Array:
        """Mark the classes that a group's sums teach: all with noise, and otherwise those with `min_holders`."""
        return np.asarray(self.census_of(state, fleet, group).holders >= self.min_holders) | self.private


def _model(learner: "Learner") -> Arrays:
    return _copied(unnest(_MODEL, learner.arrays))


def _memory(learner: "Learner", personal: Arrays) -> Arrays:
    return _copied(unnest(_MEMORY, personal)) if personal.get(_CLASSES) == learner.classes else {}


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


def _shared(model: Arrays) -> Arrays:
    return {name: array for name, array in model.items() if not name.startswith("_")}


def _carry_over(learnt: Arrays, model: Arrays, *, grown: bool) -> None:
    """Copy what was learnt into the corner of a fresh model. Only a longer vocabulary may have changed its shapes."""

    def fits(old: tuple[int, ...], new: tuple[int, ...]) -> bool:
        return old == new or (grown and len(old) == len(new) and bool(np.less_equal(old, new).all()))

    if learnt.keys() != model.keys() or not all(fits(learnt[key].shape, model[key].shape) for key in model):
        raise SettingError(
            "its model no longer fits what it has learnt; restore its code and settings, or start it afresh with "
            "`fedcoord rebuild`"
        )
    for key, array in learnt.items():
        model[key][corner(array.shape)] = array


def _checked(call: str, found: Any, shapes: Mapping[str, tuple[int, ...]] | None = None) -> Arrays:
    """Return what a call gave as finite float32 arrays of these shapes, or say how it differs."""
    if not (isinstance(found, Mapping) and all(isinstance(name, str) for name in found)):
        raise SettingError(f"{call} must give a dictionary of named arrays, not {type(found).__name__}")
    arrays = {name: np.array(array, np.float32) for name, array in found.items()}
    given = {name: array.shape for name, array in arrays.items()}
    if shapes is not None and given != {name: tuple(shape) for name, shape in shapes.items()}:
        raise SettingError(f"{call} must give arrays of the shapes {shapes}, not {given}")
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise SettingError(f"{call} gave values of {name} that are not finite")
    return arrays
