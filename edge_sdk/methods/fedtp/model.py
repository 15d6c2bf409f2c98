"""Running a FedTP-NILM model: each appliance's chance of being ON, and its watts, from total power alone.

A model is a *trunk*, which is the network up to its last layer, and a *head* with two rows for each appliance. A meter
may also hold a copy that it has fitted to its own submeters. `method` trains both, and `inference` cleans the answers.
"""

import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, forward_filled, pack_arrays, unnest
from edge_sdk.features.encoders.onnx import open_session
from edge_sdk.methods.fedtp import head
from edge_sdk.methods.fedtp.settings import FedTPSettings
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import DataError

TRUNK, HEAD = "trunk", "head"
"""The two parts of a model, and the two sums of a round."""
TAUGHT = "taught"
"""In a model: marks the appliances that have been learnt."""
GRAPH = "graph"
"""A model's file: the trunk as ONNX, without its weights."""
SOURCE = "source"
"""In a meter's personal state, if it has fitted a network of its own: the model that it started from."""
POWER = "power"
"""The input of that graph which is no weight."""
STARTER = Path(__file__).with_name("starter.model")
"""Trained on four houses of UK-DALE (Kelly and Knottenbelt) and REFIT (Murray et al.), both CC BY 4.0,
and on simulated loads."""

_OVERLAP = 4
"""Each reading is judged in this many windows, which count for more the nearer it is to their middle."""
_WINDOWS_AT_ONCE = 32
_session = functools.lru_cache(maxsize=2)(open_session)


class FrozenTrunk:
    """The trunk as a light meter runs it: a fixed ONNX graph whose inputs are the power and the weights.

    New weights need no new graph, so a meter fetches the graph once and a coordinator never exports again.
    """

    def __init__(self, graph: bytes, weights: Arrays) -> None:
        self._session: Any = _session(graph)
        self._weights = weights

    def __call__(self, power: Array) -> Array:
        """Return windows × features × time, for windows × time of power in units of `scale_w`."""
        features: Array = self._session.run(None, {POWER: power.astype(np.float32), **self._weights})[0]
        return features


class FedTPModel:
    """A model's arrays as a network. Get one from `of`."""

    def __init__(self, learner: Learner, settings: FedTPSettings) -> None:
        self.settings, self.arrays, self._read_file = settings, learner.arrays, learner.read_file
        self.keys = settings.head_keys
        self.weights, self.heads = unnest(TRUNK, self.arrays), unnest(HEAD, self.arrays)
        self.layer = head.stacked(self.heads, self.keys)

    @classmethod
    def of(cls, learner: Learner) -> "FedTPModel":
        """Return a learner's network, which is built once, or raise `DataError` if it has none."""
        if not isinstance(learner.method, FedTPSettings):
            raise DataError("it is not a model of power series")
        if cls.__name__ not in learner.cache:
            learner.cache[cls.__name__] = cls(learner, learner.method)
        model: FedTPModel = learner.cache[cls.__name__]
        return model

    @functools.cached_property
    def graph(self) -> bytes:
        """The model's ONNX file."""
        return self._read_file(GRAPH)

    @functools.cached_property
    def trunk(self) -> FrozenTrunk:
        """The network up to its last layer."""
        return FrozenTrunk(self.graph, self.weights)

    @functools.cached_property
    def fingerprint(self) -> Array:
        """Bytes that stand for the weights."""
        return np.frombuffer(hashlib.sha256(pack_arrays(self.arrays)).digest(), np.uint8)

    def estimate(self, total_w: Array, personal: Arrays) -> tuple[Array, Array]:
        """Return time × appliances twice: the chance of being ON, and the watts if it is. A gap stays NaN."""
        window = self.settings.window
        hop = window // _OVERLAP
        lead = window - hop  # Padding, so that the first and last readings lie in as many windows as the rest.
        padded = np.pad(forward_filled(total_w), (lead, lead + -len(total_w) % hop), "edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
        measured = np.unique(np.flatnonzero(~np.isnan(total_w)) // hop)
        needed = np.unique(measured[:, None] + np.arange(_OVERLAP))
        # Overlapping Hann windows, which add up to 1 at every reading.
        taper = np.sin(np.pi * (np.arange(window, dtype=np.float32) + 0.5) / window) ** 2 * 2 / _OVERLAP
        found = np.zeros((2 * len(self.keys), len(padded)), np.float32)
        for at in range(0, len(needed), _WINDOWS_AT_ONCE):
            some = needed[at : at + _WINDOWS_AT_ONCE]
            for start, answer in zip(some * hop, self.judge(windows[some], personal), strict=True):
                found[:, start : start + window] += answer * taper
        found = found[:, lead : lead + len(total_w)]
        found[:, np.isnan(total_w)] = np.nan
        chance, watts = np.split(found.T, 2, axis=1)
        return chance, watts

    def judge(self, windows_w: Array, personal: Arrays) -> Array:
        """Return windows × outputs × time: each appliance's chance of being ON, and then each one's watts."""
        power = windows_w / self.settings.scale_w
        own = np.tile(self._fitted_here(personal), 2)[:, None]
        answers = np.zeros((len(power), len(own), power.shape[1]), np.float32)
        if not own.all():
            answers = head.outputs(self.layer, self.trunk(power))
        if own.any():
            trunk = FrozenTrunk(self.graph, unnest(TRUNK, personal) or self.weights)
            layer = head.stacked(unnest(HEAD, personal), self.keys)
            answers = np.where(own, head.outputs(layer, trunk(power)), answers)
        units = np.r_[self.taught(personal), [appliance.max_w for appliance in self.settings.outputs]]
        return np.asarray(answers * units[:, None], np.float32)

    def taught(self, personal: Arrays) -> Array:
        """Mark the appliances that the fleet's model, or this meter's own, has seen ON."""
        return np.asarray(self.arrays[TAUGHT] | self._fitted_here(personal))

    def _fitted_here(self, personal: Arrays) -> Array:
        """Mark the appliances that the meter's own network judges. It fits only the model that it came from."""
        if SOURCE in personal and np.array_equal(personal[SOURCE], self.fingerprint):
            return personal[TAUGHT]
        return np.zeros(len(self.keys), bool)


def read_model(path: Path) -> FedTPModel:
    """Return the model in a file, ready to run."""
    saved = ModelFile.read(path)
    if (header := saved.model.header).method != "fedtp":
        taker = "fedcoord serve" if header.features.signature == "power" else "edge-sdk run"
        raise DataError(f"{path} is a model of {header.method}, not of fedtp; give it to `{taker} --model`")
    return FedTPModel.of(Learner(saved.model, saved.file))
