"""Feature maps for the signature `harmonics`: an appliance's quantities, scaled, and then raw or under a kernel.

A waveform and a standard feature table both supply `STANDARD_COLUMNS`. Those are scaled by fixed constants, so the map
holds nothing of anyone's data. Only a table's other columns are scaled by a sample of it.
"""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.core.settings import from_mapping, require_range
from edge_sdk.features.encoders.landmarks import Kernel, StableRandom, imagined_appliances
from edge_sdk.features.signatures import harmonics
from firmware_bridge.core.errors import DataError, SettingError

ENCODERS = ("kernel", "raw")
STANDARD_COLUMNS = ("p_w", "q_var", "s_va", "i_peak_a", "i_rms_a", "h1_a", "h3_a", "h5_a", "h7_a", "thd")

_FORMAT = 1
_TINY = 1e-6
_LEAST_RATIO = 0.002  # Added to a harmonic's ratio before its logarithm, so that a pure sine stays finite.
# The usual value and deviation of each column of `standardised`, over household appliances.
_CENTRES = np.array([4.7, -0.1, 0.6, -2.0, -3.0, -3.5, -3.0, 0.75])
_SPREADS = np.array([1.6, 0.45, 0.35, 1.4, 1.7, 1.8, 1.5, 0.25])


def has_standard_columns(observation: Observation) -> bool:
    """Whether it is a waveform, or a row of a standard feature table."""
    return observation.has_waveform or all(name in observation.quantities for name in STANDARD_COLUMNS)


def quantity_table(observations: Sequence[Observation], columns: Sequence[str] = STANDARD_COLUMNS) -> Array:
    """Return observations × columns of what `harmonics` gives, in float64."""
    values = [quantities[name] for quantities in map(harmonics, observations) for name in columns]
    return np.array(values, float).reshape(-1, len(columns))


def standardised(table: Array) -> Array:
    """Turn n × `STANDARD_COLUMNS` into n × 8 numbers of about unit size, which do not depend on the mains voltage.

    They are apparent power, phase angle, crest factor, the 3rd, 5th, 7th and remaining harmonics against the
    fundamental, and the 3rd's share of the distortion.
    """
    p_w, q_var, s_va, peak_a, rms_a, h1_a, _, _, _, thd = table.T
    size = np.log(np.maximum(s_va, 1))
    angle = np.arctan2(q_var, p_w)
    crest = np.log(np.maximum(peak_a / np.maximum(rms_a, _TINY), 1))
    odd = np.abs(table[:, 6:9]) / np.maximum(h1_a, _TINY)[:, None]
    other = np.sqrt(np.maximum(thd * thd - (odd * odd).sum(axis=1), 0))  # Even harmonics, and those above the 7th.
    ratios = np.log(np.column_stack([odd, other]) + _LEAST_RATIO)
    third_share = np.minimum(odd[:, 0] / np.maximum(thd, _TINY), 1)
    scaled: Array = (np.column_stack([size, angle, crest, ratios, third_share]) - _CENTRES) / _SPREADS
    return scaled


@dataclass(frozen=True)
class _Column:
    """A table's own column, read as `(asinh(value / unit) - centre) / spread`."""

    name: str
    unit: float
    centre: float
    spread: float

    @classmethod
    def fitted(cls, name: str, values: Array) -> "_Column":
        """asinh is a logarithm that takes zero and either sign, which suits watts as well as ratios."""
        sizes = np.abs(values[values != 0])
        unit = float(np.quantile(sizes, 0.1)) if sizes.size else 1.0
        squashed = np.arcsinh(values / unit)
        return cls(name, unit, float(squashed.mean()), float(squashed.std()) if np.ptp(squashed) else 1.0)


@dataclass(frozen=True)
class _Parameters:
    """What a `FeatureSpec` holds for this signature."""

    format: int
    standard: bool
    """Whether the map reads `STANDARD_COLUMNS`, before its own `columns`."""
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
    columns = tuple(_Column.fitted(name, np.array([row[name] for row in rows])) for name in own)
    parameters = asdict(_Parameters(_FORMAT, standard, columns, seed if encoder == "kernel" else 0))
    return FeatureSpec("harmonics", encoder, parameters | {"columns": list(parameters["columns"])})


class QuantityMap:
    """The `FeatureMap` of a `quantity_spec`. Under `kernel` no row is longer than 1."""

    def __init__(self, spec: FeatureSpec) -> None:
        parameters = from_mapping(_Parameters, spec.parameters)
        self._standard = STANDARD_COLUMNS if parameters.standard else ()
        self._own = parameters.columns
        self._kernel = _kernel(parameters) if spec.encoder == "kernel" else None
        self.columns = (*self._standard, *(column.name for column in self._own))
        """The quantities that it reads."""
        scaled_size = len(_CENTRES) * parameters.standard + len(self._own)
        self.shape: tuple[int, ...] = (parameters.features if self._kernel else scaled_size,)

    def accepts(self, observation: Observation) -> bool:
        """Whether the observation supplies every quantity that the map reads."""
        if not self._own:
            return has_standard_columns(observation)
        return harmonics(observation).keys() >= set(self.columns)

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return float32 features, one row an observation."""
        return self.of_table(quantity_table(observations, self.columns))

    def of_table(self, table: Array) -> Array:
        """Return the features of n × `columns`."""
        first_own = len(self._standard)
        parts = [standardised(table[:, :first_own])] if self._standard else []
        for at, column in enumerate(self._own, first_own):
            parts.append((np.arcsinh(table[:, at] / column.unit) - column.centre) / column.spread)
        scaled = np.column_stack(parts)
        return (self._kernel(scaled) if self._kernel else scaled).astype(np.float32)


@functools.lru_cache(maxsize=2)
def _kernel(parameters: _Parameters) -> Kernel:
    """It is kept, since every version of a model has the same one."""
    draws = StableRandom(parameters.seed, parameters.features)
    known = [standardised(imagined_appliances(draws))] if parameters.standard else []
    landmarks = np.column_stack([*known, *(draws.normal() for _ in parameters.columns)])
    return Kernel(landmarks, parameters.sharpness / landmarks.shape[1])
