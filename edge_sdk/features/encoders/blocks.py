"""The signature `blocks`: everything that a meter knows of an event, side by side in one row.

    | harmonics and power | V-I image | MTF image | the run's length and rhythm |

A block that an observation lacks is zeros. A linear head on the row is therefore one head a block, with scores that
add, and one model serves waveforms, feature tables, and events whose run has not ended yet.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.features.encoders.builtin import builtin_parameters
from edge_sdk.features.encoders.images import IMAGES, image_of
from edge_sdk.features.encoders.landmarks import Draws, Kernel, imagined_appliances
from edge_sdk.features.encoders.quantities import has_standard_columns, standard_features, standardised
from firmware_bridge.core.errors import SettingError

RUN, PERIOD = "run_s", "period_s"
"""The quantities of the block `run`: how long the appliance ran, and the time between its starts."""

SCALES = {"harmonics": math.sqrt(0.7), "vi": math.sqrt(0.1), "mtf": math.sqrt(0.1), "run": math.sqrt(0.1)}
"""The greatest length of each block, in the row's order. Their squares add up to 1, so no row is longer than 1."""

_FORMAT = 1
_LANDMARKS = 768
# What each of `standard_features` counts for. The 5th and 7th harmonics come partly from the mains.
IMPORTANCE = np.array([0.4, 0.6, 0.4, 0.2, 0.1, 0.1, 0.2, 0.1])
TIMES = np.linspace(math.log(3), math.log(3 * 86400), 16)  # Logarithms of seconds, each about twice the last.


def blocks_spec(encoder: bytes | None = None) -> FeatureSpec:
    """Return the map with the image encoder that ships, or with another ONNX file of the same shape."""
    return FeatureSpec("blocks", "builtin", {"format": _FORMAT} | builtin_parameters(encoder))


class BlockMap:
    """The `FeatureMap` of a `blocks_spec`."""

    def __init__(self, spec: FeatureSpec, embed: Callable[[Array], Array]) -> None:
        if spec.parameters.get("format") != _FORMAT:
            raise SettingError(
                f"the feature map has format {spec.parameters.get('format')}; upgrade edge-sdk to use it"
            )
        self._side, self._embed = int(spec.parameters["side"]), embed
        sizes = [_LANDMARKS, *[int(spec.parameters["size"])] * len(IMAGES), 2 * len(TIMES)]
        ends = np.cumsum(sizes).tolist()
        self.blocks = {name: slice(end - size, end) for name, size, end in zip(SCALES, sizes, ends, strict=True)}
        """Each block's columns. An image's are its embedding, scaled to the length in `SCALES`."""
        self.shape: tuple[int, ...] = (ends[-1],)

    def accepts(self, observation: Observation) -> bool:
        """Whether it has at least one block."""
        return has_standard_columns(observation) or any(observation.quantities.get(n, 0) > 0 for n in (RUN, PERIOD))

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return float32 features, one row an observation."""
        rows = np.zeros((len(observations), *self.shape), np.float32)
        if described := [row for row, seen in enumerate(observations) if has_standard_columns(seen)]:
            standard = standard_features([observations[row] for row in described])
            rows[described, self.blocks["harmonics"]] = kernel()(standard * IMPORTANCE)
        for row, seen in zip(rows, observations, strict=True):
            for kind in IMAGES if seen.has_waveform else ():
                row[self.blocks[kind]] = _unit(self._embed(image_of(seen, kind, self._side)))
            if RUN in seen.quantities or PERIOD in seen.quantities:
                codes = [_time_code(seen.quantities.get(name, 0)) for name in (RUN, PERIOD)]
                row[self.blocks["run"]] = np.concatenate(codes) / math.sqrt(len(codes))
        for name, columns in self.blocks.items():
            rows[:, columns] *= SCALES[name]
        return rows


@functools.cache
def kernel() -> Kernel:
    """Return the kernel of the block `harmonics`."""
    return Kernel(standardised(imagined_appliances(Draws(0, _LANDMARKS))) * IMPORTANCE, 1)


def _time_code(seconds: float) -> Array:
    """Return a bump of length 1 around a time, under which a linear head can pick out a range; zeros for no time."""
    if not seconds > 0:
        return np.zeros(len(TIMES))
    steps = (np.clip(math.log(seconds), TIMES[0], TIMES[-1]) - TIMES) / (TIMES[1] - TIMES[0])
    return _unit(np.exp(-0.5 * steps**2))


def _unit(vector: Array) -> Array:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-12))
