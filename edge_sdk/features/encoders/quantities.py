"""Feature maps for the harmonics signature: standardised quantities, raw or under a kernel."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.core.settings import from_mapping, require_range
from edge_sdk.features.encoders.landmarks import Draws, Kernel, imagined_appliances
from edge_sdk.features.signatures import harmonics
from firmware_bridge.core.errors import DataError, SettingError

ENCODERS = ("kernel", "raw")
STANDARD_COLUMNS = ("p_w", "q_var", "s_va", "i_peak_a", "i_rms_a", "h1_a", "h3_a", "h5_a", "h7_a", "thd")
"""What both a waveform and a standard feature table supply."""
_FORMAT = 1
TINY = 1e-6
CENTRES = np.array([4.7, -0.1, 0.6, -2.0, -3.0, -3.5, -3.0, 0.75])
SPREADS = np.array([1.6, 0.45, 0.35, 1.4, 1.7, 1.8, 1.5, 0.25])


@dataclass(frozen=True)
class _Column:
    """A table's own column, read as `(asinh(value / unit) - centre) / spread`."""

    name: str
    unit: float
    centre: float
    spread: float


@dataclass(frozen=True)
class _Parameters:
    """What a `FeatureSpec` holds for this signature."""

    format: int
    standard: bool
    columns: tuple[_Column, ...]
    seed: int = 0
    features: int = 512
    sharpness: float = 2.4
    """The kernel falls by e at a mean distance, over the quantities, of one over this."""

    def __post_init__(self) -> None:
        if self.format != _FORMAT:
            raise SettingError(f"the feature map has format {self.format}; upgrade edge-sdk to use it")
        require_range("features", self.features, 2, 8192)


def quantity_spec(encoder: str, sample: Sequence[Observation], seed: int = 0) -> FeatureSpec:
    """Fix a map. `sample` is training or public data; it matters only for tables with columns of their own."""
    if encoder not in ENCODERS:
        raise SettingError(f"the harmonics signature has the encoders kernel and raw, not {encoder!r}")
    rows = [seen.quantities for seen in sample if not seen.has_waveform]
    shared = set.intersection(*map(set, rows)) if rows else set(STANDARD_COLUMNS)
    if not shared:
        raise DataError("the feature tables have no column in common; give them the same headers")
    standard = shared.issuperset(STANDARD_COLUMNS)
    own = sorted(shared.difference(STANDARD_COLUMNS) if standard else shared)
    columns = tuple(_fit_column(name, np.array([row[name] for row in rows])) for name in own)
    parameters = asdict(_Parameters(_FORMAT, standard, columns, seed if encoder == "kernel" else 0))
    return FeatureSpec("harmonics", encoder, parameters | {"columns": list(parameters["columns"])})


class QuantityMap:
    """The `FeatureMap` of a `quantity_spec`. Under `kernel` no row is longer than 1."""

    def __init__(self, spec: FeatureSpec) -> None:
        self.parameters = parameters = from_mapping(_Parameters, spec.parameters)
        self._needs = {column.name for column in parameters.columns}
        self._needs.update(STANDARD_COLUMNS if parameters.standard else ())
        self.shape: tuple[int, ...] = (len(parameters.columns) + len(CENTRES) * parameters.standard,)
        self.kernel = None
        if spec.encoder == "kernel":
            self.kernel = _kernel(parameters)
            self.shape = (parameters.features,)

    def accepts(self, observation: Observation) -> bool:
        """Whether the observation supplies every quantity that the map reads."""
        return self._needs.issubset(harmonics(observation))

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return float32 features, one row an observation."""
        rows = [harmonics(observation) for observation in observations]
        parts = [standardised(_table(rows))] if self.parameters.standard else []
        for column in self.parameters.columns:
            values = np.array([row[column.name] for row in rows])
            parts.append((np.arcsinh(values / column.unit) - column.centre) / column.spread)
        x = np.column_stack(parts)
        return (self.kernel(x) if self.kernel else x).astype(np.float32)


@functools.lru_cache(maxsize=2)
def _kernel(parameters: _Parameters) -> Kernel:
    """Every version of a model has the same one."""
    draws = Draws(parameters.seed, parameters.features)
    known = [standardised(imagined_appliances(draws))] if parameters.standard else []
    landmarks = np.column_stack([*known, *(draws.normal() for _ in parameters.columns)])
    return Kernel(landmarks, parameters.sharpness / landmarks.shape[1])


def has_standard_columns(observation: Observation) -> bool:
    """Whether it is a waveform, or a row of a standard feature table."""
    return observation.has_waveform or all(name in observation.quantities for name in STANDARD_COLUMNS)


def standard_features(observations: Sequence[Observation]) -> Array:
    """Return n × 8 standardised quantities that do not depend on the mains voltage.

    They are apparent power, phase angle, crest factor, the 3rd, 5th, 7th and remaining harmonics against the
    fundamental, and the 3rd's share of the distortion.
    """
    return standardised(_table([*map(harmonics, observations)]))


def power_features(observations: Sequence[Observation]) -> Array:
    """Return standardised apparent power, phase angle and crest factor: what an image leaves out. n × 3.

    They are the first three of `standard_features`, which takes ten times as long for one observation.
    """
    rows = list[float]()
    for found in map(harmonics, observations):
        crest = found["i_peak_a"] / max(found["i_rms_a"], TINY)
        rows += math.log(max(found["s_va"], 1)), math.atan2(found["q_var"], found["p_w"]), math.log(max(crest, 1))
    return np.asarray((np.array(rows).reshape(-1, 3) - CENTRES[:3]) / SPREADS[:3], np.float32)


def _table(rows: Sequence[Mapping[str, float]]) -> Array:
    return np.array([[row[name] for name in STANDARD_COLUMNS] for row in rows]).reshape(-1, len(STANDARD_COLUMNS))


def standardised(table: Array) -> Array:
    """Return the `standard_features` of rows of the `STANDARD_COLUMNS`."""
    p_w, q_var, s_va, peak, rms, h1, *odd_a, thd = table.T
    rms, (h3, h5, h7) = np.maximum(rms, TINY), np.abs(odd_a) / np.maximum(h1, TINY)
    other = np.sqrt(np.maximum(thd**2 - h3**2 - h5**2 - h7**2, 0))  # Even harmonics, and those above the 7th.
    size, crest = np.log(np.maximum(s_va, 1)), np.log(np.maximum(peak / rms, 1))
    ratios = np.log(np.array([h3, h5, h7, other]) + 0.002)
    third_share = np.minimum(h3 / np.maximum(thd, TINY), 1)
    columns = np.column_stack([size, np.arctan2(q_var, p_w), crest, *ratios, third_share])
    return np.asarray((columns - CENTRES) / SPREADS)


def _fit_column(name: str, values: Array) -> _Column:
    # asinh is a logarithm that takes zero and either sign, which suits watts as well as ratios.
    sizes = np.abs(values[values != 0])
    unit = float(np.quantile(sizes, 0.1)) if sizes.size else 1.0
    squashed = np.arcsinh(values / unit)
    return _Column(name, unit, float(squashed.mean()), float(squashed.std()) if np.ptp(squashed) else 1.0)
