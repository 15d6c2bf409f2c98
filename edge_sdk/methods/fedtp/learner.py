"""FedTP-NILM, the meter half: each appliance's state and watts from total power alone.

An example is one reading: `x` is the total, and `y` each appliance's submeter. Rows are consecutive in time.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import bounded_change, by_examples, nest, unnest
from edge_sdk.learning.scoring import Marks, log_loss
from edge_sdk.methods.base import Contribution, Examples, Learner, Local
from edge_sdk.methods.fedtp import head
from edge_sdk.methods.fedtp.settings import WHOLE, FedTPSettings
from edge_sdk.methods.fedtp.states import bridged, labels
from edge_sdk.methods.fedtp.trunk import FrozenTrunk, fingerprint
from edge_sdk.methods.fedtp.validation import Plateau, Validation, split
from edge_sdk.methods.fedtp.windows import Batch, Windows

TRUNK, HEAD = "trunk", "head"
"""The two parts of a model, and the two sums of a round."""
TAUGHT = "taught"
"""In a model, the appliances that have been learnt."""
GRAPH = "graph"
ROUND = "round"
"""In a request under the `plateau` schedule: the rounds since meters brought new examples."""
SOURCE = "source"
"""In a meter's personal state, if it has fitted a network of its own: the model that it started from."""

_OVERLAP = 4
"""Each reading is judged in this many windows, which count for more the nearer it is to their middle."""
_WINDOWS_AT_ONCE = 32
_PERSONAL_RATE = 0.02
_PLATEAU = "plateau"
_HELD_OUT_PARTS, _MOST_HELD_OUT = 10, 10_080  # The last tenth of a series, and a week of minutes at most.


class FedTPLearner(Learner[FedTPSettings]):
    """Trains the whole network when the round asks for the trunk, and otherwise only the last layer."""

    settings_type = FedTPSettings

    def __init__(self, model: Model, read_file: Callable[[str], bytes]) -> None:
        super().__init__(model, read_file)
        self._keys = [appliance.keys[0] for appliance in self.settings.outputs]
        self._weights, self._heads = unnest(TRUNK, self.arrays), unnest(HEAD, self.arrays)
        self._layer = head.stacked(self._heads, self._keys)

    @cached_property
    def _graph(self) -> bytes:
        return self.read_file(GRAPH)

    @cached_property
    def trunk(self) -> FrozenTrunk:
        """The network up to its last layer."""
        return FrozenTrunk(self._graph, self._weights)

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        settings, examples, validation = self.settings, local.examples, None
        parameters = next((request.parameters for request in requests.values()), {})
        if requests and settings.schedule == "plateau":
            examples, later = split(examples, settings)
            if len(later):
                plateau = Plateau.resumed(local.personal.get(_PLATEAU), int(parameters[ROUND]))
                validation = Validation(later, settings, plateau, partial(FrozenTrunk, self._graph))
        windows = Windows(examples, settings, local.rng)
        if not len(windows.labelled):
            return Contribution({})
        if not requests:
            schedule = {name: kept for name, kept in local.personal.items() if name == _PLATEAU}
            return Contribution({}, schedule | self._personal(windows))
        batches = (windows.batch() for _ in range(settings.epochs * settings.steps))
        pace = validation.plateau.pace if validation else float(parameters["pace"])
        after_epoch = validation.after_epoch if validation else None
        if TRUNK in requests:
            from edge_sdk.methods.fedtp.training import train

            weights, layer = train(self._weights, self._layer, batches, settings, pace, after_epoch=after_epoch)
        else:
            weights, layer = self._weights, self._trained_head(batches, pace, after_epoch)
        if validation:
            weights, layer = validation.best
        sums = {}
        if TRUNK in requests:
            change = bounded_change(weights, self._weights, settings.max_change)
            sums[TRUNK] = by_examples(change, requests[TRUNK], local.declared)
        if HEAD in requests:
            change = bounded_change(head.unstacked(layer, self._keys), self._heads, settings.max_change)
            sums[HEAD] = by_examples(change, requests[HEAD], local.declared)
        return Contribution(sums, local.personal | {_PLATEAU: validation.plateau.kept()} if validation else {})

    def _trained_head(
        self, batches: Iterable[Batch], pace: float, after_epoch: Callable[[Arrays, Array], float] | None
    ) -> Array:
        def after_step(done: int, layer: Array) -> None:
            nonlocal pace
            if after_epoch and done % self.settings.steps == 0:
                pace = after_epoch(self._weights, layer)

        steps = ((self.trunk(batch.power), batch, self.settings.learning_rate * pace) for batch in batches)
        return head.trained(self._layer, steps, after_step)

    def holdings(self, examples: Examples) -> Array:
        return np.asarray((labels(examples, self.settings) == 1).any(axis=0))

    def size(self, examples: Examples) -> int:
        return int(np.count_nonzero(~np.isnan(labels(examples, self.settings)).all(axis=1)))

    def only(self, examples: Examples, classes: Sequence[int]) -> Examples:
        admitted = np.isin(np.arange(len(self._keys)), classes)
        return Examples(examples.x, np.where(admitted, examples.y, np.float32(np.nan)))

    def held_out(self, examples: Examples) -> Array:
        return np.arange(len(examples))[::-1] < min(len(examples) // _HELD_OUT_PARTS, _MOST_HELD_OUT)

    def marks(self, examples: Examples) -> Marks:
        truth, chance = labels(examples, self.settings), self.predict(examples.x, {})
        losses = log_loss(np.where(truth == 1, chance, 1 - chance))
        losses[np.isnan(truth) | ~self.arrays[TAUGHT]] = np.nan
        on, said = truth == 1, (chance > self.settings.on_probability) & ~np.isnan(truth)
        f1 = 2 * (on & said).sum() / (on.sum() + said.sum()) if (on | said).any() else 1.0
        return Marks(float(f1), losses.ravel(), math.log(2))

    def predict(self, x: Array, personal: Arrays) -> Array:
        return self.estimate(x, personal)[0]

    def estimate(self, total_w: Array, personal: Arrays) -> tuple[Array, Array]:
        """Return time × appliances twice: the chance of being ON, and the watts if it is. A gap stays NaN."""
        window = self.settings.window
        hop = window // _OVERLAP
        shape = (-(-len(total_w) // hop) + 2 * (_OVERLAP - 1), hop)
        padded = np.pad(bridged(total_w), (window - hop, shape[0] * hop - len(total_w) - window + hop), "edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
        measured = np.flatnonzero(~np.isnan(total_w)) // hop
        starts = np.unique(np.unique(measured)[:, None] + np.arange(_OVERLAP))
        taper = np.sin(np.pi * (np.arange(window, dtype=np.float32) + 0.5) / window) ** 2 * 2 / _OVERLAP
        found = np.zeros((2 * len(self._keys), len(padded)), np.float32)
        for at in range(0, len(starts), _WINDOWS_AT_ONCE):
            some = starts[at : at + _WINDOWS_AT_ONCE]
            for start, answer in zip(some * hop, self.judge(windows[some], personal), strict=True):
                found[:, start : start + window] += answer * taper
        found = found[:, window - hop :][:, : len(total_w)]
        found[:, np.isnan(total_w)] = np.nan
        chance, watts = np.split(found.T, 2, axis=1)
        return chance, watts

    def judge(self, windows_w: Array, personal: Arrays) -> Array:
        """Return windows × outputs × time: each appliance's chance of being ON, and then each one's watts."""
        power, own = windows_w / self.settings.scale_w, np.tile(self._own(personal), 2)[:, None]
        answers = np.zeros((len(power), len(own), power.shape[1]), np.float32)
        if not own.all():
            answers = head.outputs(self._layer, self.trunk(power))
        if own.any():
            trunk = FrozenTrunk(self._graph, unnest(TRUNK, personal) or self._weights)
            layer = head.stacked(unnest(HEAD, personal), self._keys)
            answers = np.where(own, head.outputs(layer, trunk(power)), answers)
        units = np.r_[self.taught(personal), [appliance.max_w for appliance in self.settings.outputs]]
        return np.asarray(answers * units[:, None], np.float32)

    def taught(self, personal: Arrays) -> Array:
        """Mark the appliances that the fleet's model, or this meter's own, has seen ON."""
        return np.asarray(self.arrays[TAUGHT] | self._own(personal))

    @cached_property
    def _fingerprint(self) -> Array:
        return fingerprint(self.arrays)

    def _own(self, personal: Arrays) -> Array:
        """Mark the appliances that the meter's own network judges. It fits only the model that it came from."""
        if SOURCE in personal and np.array_equal(personal[SOURCE], self._fingerprint):
            return personal[TAUGHT]
        return np.zeros(len(self._keys), bool)

    def _personal(self, windows: Windows) -> Arrays:
        """Fit the model to this house, for the appliances that it has seen ON: all of it, or the last layer."""
        settings, steps = self.settings, self.settings.personal_steps
        if not steps:
            return {}
        if self.header.features.encoder == WHOLE:
            from edge_sdk.methods.fedtp.training import train

            batches = (windows.batch(augment=False) for _ in range(steps))
            weights, layer = train(self._weights, self._layer, batches, settings, 1.0, steps)
        else:
            plain = (windows.batch(augment=False) for _ in range(steps))
            rates = _PERSONAL_RATE * (1 - np.arange(steps) / steps)
            schedule = ((self.trunk(b.power), b, rate) for b, rate in zip(plain, rates.tolist(), strict=True))
            weights, layer = {}, head.trained(self._layer, schedule)
        own = nest(TRUNK, weights) | nest(HEAD, head.unstacked(layer, self._keys))
        return own | {SOURCE: self._fingerprint, TAUGHT: windows.taught}
