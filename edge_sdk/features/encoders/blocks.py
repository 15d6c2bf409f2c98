"""The signature `blocks`: everything that a meter knows of an event, side by side in one row.

    | harmonics and power | V-I image | MTF image | the run's length and rhythm |

A block that an observation lacks is zeros. A linear head on the row is therefore one head a block, with scores that
add, and one model serves waveforms, feature tables, and events whose run has not ended yet.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from edge_sdk.core.arrays import Array, unit_rows
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.features.encoders.builtin import builtin_parameters
from edge_sdk.features.encoders.images import IMAGES, image_of
from edge_sdk.features.encoders.landmarks import Kernel, StableRandom, imagined_appliances
from edge_sdk.features.encoders.quantities import has_standard_columns, quantity_table, standardised
from firmware_bridge.core.errors import SettingError

RUN, PERIOD = "run_s", "period_s"
"""The quantities of the block `run`: how long the appliance ran, and the time between its starts."""

SCALES = {"harmonics": math.sqrt(0.7), "vi": math.sqrt(0.1), "mtf": math.sqrt(0.1), "run": math.sqrt(0.1)}
"""The greatest length of each block, in the row's order. Their squares add up to 1, so no row is longer than 1."""

_FORMAT = 1
_LANDMARKS = 768
# What each column of `standardised` counts for. The 5th and 7th harmonics come partly from the mains.
_IMPORTANCE = np.array([0.4, 0.6, 0.4, 0.2, 0.1, 0.1, 0.2, 0.1])
_LOG_TIMES = np.linspace(math.log(3), math.log(3 * 86400), 16)  # From 3 s to 3 days, each about twice the last.


def blocks_spec(encoder: bytes | None = None) -> FeatureSpec:
    """Return the map with the image encoder that ships, or with another ONNX file of the same shape."""
    return FeatureSpec("blocks", "builtin", {"format": _FORMAT} | builtin_parameters(encoder))


class BlockMap:
    """The `FeatureMap` of a `blocks_spec`. `embed` turns one image into its embedding."""

    def __init__(self, spec: FeatureSpec, embed: Callable[[Array], Array]) -> None:
        if (format_ := spec.parameters.get("format")) != _FORMAT:
            raise SettingError(f"the feature map has format {format_}; upgrade edge-sdk to use it")
        self._side, self._embed = int(spec.parameters["side"]), embed
        embedding_size = int(spec.parameters["size"])
        sizes = [_LANDMARKS, embedding_size, embedding_size, 2 * len(_LOG_TIMES)]
        ends = np.cumsum(sizes).tolist()
        self.blocks = {name: slice(end - size, end) for name, size, end in zip(SCALES, sizes, ends, strict=True)}
        """Each block's columns."""
        self.shape: tuple[int, ...] = (ends[-1],)

    def accepts(self, observation: Observation) -> bool:
        """Whether it has at least one block."""
        return has_standard_columns(observation) or any(_times_s(observation))

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return float32 features, one row an observation."""
        features = np.zeros((len(observations), *self.shape), np.float32)
        if rows := [row for row, seen in enumerate(observations) if has_standard_columns(seen)]:
            table = quantity_table([observations[row] for row in rows])
            features[rows, self.blocks["harmonics"]] = harmonics_block(table)
        if rows := [row for row, seen in enumerate(observations) if seen.has_waveform]:
            for kind in IMAGES:
                embeddings = [self._embed(image_of(observations[row], kind, self._side)) for row in rows]
                features[rows, self.blocks[kind]] = image_block(kind, np.array(embeddings))
        times_s = np.array([*map(_times_s, observations)])
        if times_s.any():
            features[:, self.blocks["run"]] = run_block(times_s)
        return features


def harmonics_block(table: Array) -> Array:
    """Turn n × `STANDARD_COLUMNS` into n × landmarks."""
    return SCALES["harmonics"] * _kernel()(standardised(table) * _IMPORTANCE)


def image_block(kind: str, embeddings: Array) -> Array:
    """Scale n embeddings of one of `IMAGES`."""
    return SCALES[kind] * unit_rows(embeddings)


def run_block(times_s: Array) -> Array:
    """Turn n × (`RUN`, `PERIOD`), with 0 for unknown, into a bump around each time on a logarithmic scale.

    A linear head can then pick out a range of times.
    """
    log_s = np.log(np.maximum(times_s, 1))[:, :, None]
    log_s = np.minimum(np.maximum(log_s, _LOG_TIMES[0]), _LOG_TIMES[-1])
    steps = (log_s - _LOG_TIMES) / (_LOG_TIMES[1] - _LOG_TIMES[0])
    bumps: Array = unit_rows(np.exp(-0.5 * steps * steps)) * (times_s > 0)[:, :, None]
    return SCALES["run"] / math.sqrt(2) * bumps.reshape(len(times_s), -1)


def _times_s(observation: Observation) -> list[float]:
    """With 0 as its first argument, `max` also turns NaN into 0."""
    return [max(0, observation.quantities.get(name, 0)) for name in (RUN, PERIOD)]


@functools.cache
def _kernel() -> Kernel:
    return Kernel(standardised(imagined_appliances(StableRandom(0, _LANDMARKS))) * _IMPORTANCE, 1)
