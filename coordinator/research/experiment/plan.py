"""What one table of results is to compare, and how.

A `Plan` is what the user asked for. Its `entries` are the table's rows, each with one method and all its settings.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from coordinator.config.settings import PrivacySettings
from coordinator.config.toml_files import overlay
from edge_sdk.core.settings import Range, check_ranges, from_mapping
from edge_sdk.methods import METHOD_PLUGINS, METHODS, configured
from edge_sdk.methods.method import Method
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.plugins import require_known

BASELINES = ("local", "central")
SPLITS = ("iid", "dirichlet", "house", "leave-house-out", "time")
Tables = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Entry:
    """One row of a table."""

    name: str
    method: str
    """The federated method. A baseline trains with this method's two halves."""
    mode: str
    """`federated`, `local` or `central`."""
    settings: dict[str, Any]
    encoders: tuple[str, ...] = ()
    signatures: tuple[str, ...] = ()

    def configured(self) -> Method:
        """Return the method, with this row's settings."""
        return configured(self.method, self.settings)

    def solo_settings(self) -> dict[str, Any]:
        """Return the row's settings as they are when one holder of examples trains alone, with nothing to hide."""
        return overlay(self.settings, {"exact_sums": True, "epsilon": None, **self.configured().solo_settings})


@dataclass(frozen=True)
class RoundSettings:
    """The `[fleet]` table."""

    participation: Annotated[float, Range(0.001, 1)] = 1.0
    """The share of each group that is called to a round."""
    min_meters: Annotated[int | None, Range(2)] = None
    """The fewest meters in a sum. Left open it is a real fleet's, or less where a group is smaller."""

    def __post_init__(self) -> None:
        check_ranges(self)


@dataclass(frozen=True)
class Plan:
    """One table. The fields have the names of the command's flags; an empty one leaves the choice open.

    Raises:
        SettingError: A value is out of range, or a method, split or table is unknown.
    """

    title: str = ""
    """The table's heading in the results."""
    method: tuple[str, ...] = ()
    """Methods, baselines and variants, one a row."""
    signature: tuple[str, ...] = ()
    """`harmonics`, `vi`, `mtf`, `current` or a plug-in's. Several give a fleet of several groups."""
    encoder: tuple[str, ...] = ()
    """Encoders by name, or paths of ONNX files."""
    width: tuple[float, ...] = ()
    """The meters' shares of a sliced network, from 0.01 to 1."""
    split: str = ""
    """How the data is divided among the meters and the test, such as `leave-house-out`."""
    alpha: Annotated[float, Range(1e-3, 1e6)] = 0.1
    """Of the Dirichlet split. A smaller value gives more skewed meters."""
    meters: Annotated[int | None, Range(1, 100_000)] = None
    """How many meters share the data. By default, one for each house."""
    folds: Annotated[int | None, Range(2)] = None
    """Hold houses out in this many groups, rather than one by one."""
    seeds: Annotated[int, Range(1, 1000)] = 1
    """How many times to repeat the experiment."""
    first_seed: Annotated[int, Range(0, 2**31)] = 0
    """The seed of the first repeat. The others count up from it."""
    score: Literal["", "personal", "pooled"] = ""
    """Whether each meter is tested on its own data (`personal`) or on everyone's (`pooled`)."""
    appliances: tuple[str, ...] = ()
    """Keep only these."""
    test_share: Annotated[float, Range(0.01, 0.9)] = 0.2
    """The share of the examples that is kept for testing, where the split holds out no house."""
    public_share: Annotated[float | None, Range(0, 0.5)] = None
    """Left open, this and the next are set aside only where a method reads a public set."""
    validation_share: Annotated[float | None, Range(0, 0.3)] = None
    """The share of the examples that the coordinator validates on."""
    settings: Tables = field(default_factory=dict)
    """A table for each method, `encoders`, `fleet` and `privacy`. Sums are exact unless `privacy.exact` is false."""
    variant: Tables = field(default_factory=dict)
    """Named rows: a `method`, the settings that differ, and perhaps a `signature`, `encoder` or `baseline`.

    One that is `like` another starts from that one's values.
    """

    def __post_init__(self) -> None:
        check_ranges(self)
        if self.split and self.split not in SPLITS:
            raise SettingError(f"split must be one of {', '.join(SPLITS)}, not {self.split!r}")
        if len(set(self.method)) < len(self.method):
            raise SettingError(f"a method is named twice in {','.join(self.method)}; name each once")
        for name in self.settings:
            METHOD_PLUGINS.require(name, (*METHODS, "fleet", "privacy", "encoders"), "a table of settings")
        for name in self.variant:
            _check_variant(name, self._variant(name))
        for name in self.method:
            METHOD_PLUGINS.require(name, (*METHODS, *BASELINES, *self.variant))

    @property
    def seed_range(self) -> range:
        """The seeds to run."""
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def rounds(self) -> RoundSettings:
        """Who takes part in a round."""
        return from_mapping(RoundSettings, self.settings.get("fleet", {}))

    def entries(self, default: str) -> list[Entry]:
        """Return the rows. Baselines stand beside the first federated one, or else beside `default`."""
        names = self.method or (default,)
        beside = next((name for name in names if name not in BASELINES), default)
        return [self._entry(name, beside if name in BASELINES else name) for name in names]

    def _variant(self, name: str) -> dict[str, Any]:
        own = dict(self.variant.get(name, {}))
        if (like := own.pop("like", None)) is None:
            return own
        originals = tuple(other for other, variant in self.variant.items() if "like" not in variant)
        require_known(f"what variant {name!r} is like", str(like), originals)
        return overlay(self.variant[like], own)

    def _entry(self, name: str, source: str) -> Entry:
        """Return the row `name`, which trains as the method or variant `source` does."""
        changes = self._variant(source)
        method = changes.pop("method", source)
        encoders = changes.pop("encoder", self.encoder)
        signatures = changes.pop("signature", self.signature)
        mode = changes.pop("baseline", "federated")
        mode = name if name in BASELINES else mode
        settings = overlay(self.settings.get(method, {}), changes)
        privacy = from_mapping(PrivacySettings, {"exact": True} | self.settings.get("privacy", {}))
        entry = Entry(name, method, mode, {"exact_sums": privacy.exact} | settings, tuple(encoders), tuple(signatures))
        entry.configured()  # A wrong setting is refused now, not an hour into the run.
        return entry


def _check_variant(name: str, variant: dict[str, Any]) -> None:
    if name in (*METHODS, *BASELINES):
        raise SettingError(f"variant {name!r} has a method's name; give it one of its own")
    METHOD_PLUGINS.require(str(variant.get("method", "")), METHODS, f"the method of variant {name!r}")
    for key in ("signature", "encoder"):
        names = variant.get(key, ())
        if not (isinstance(names, list | tuple) and all(isinstance(each, str) for each in names)):
            raise SettingError(f"the {key} of variant {name!r} must be a name or a list of names")
    if "baseline" in variant:
        require_known(f"the baseline of variant {name!r}", str(variant["baseline"]), BASELINES)
