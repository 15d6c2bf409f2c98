"""What an operator decides about a fleet. docs/fleet.md explains each setting.

`fedcoord serve` reads them once and stores them, so the other commands need no settings file. The fields are therefore
stored by name, and renaming one changes the store's format.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from coordinator.config.distill import DistillSettings
from coordinator.config.encoders import EncoderSettings
from coordinator.config.toml_files import assigned, overlay, read_toml
from edge_sdk.core.profile import Profile
from edge_sdk.core.settings import from_mapping, require_range
from edge_sdk.methods import METHOD_PLUGINS, METHODS, PLUGINS_METHOD, USUAL_METHODS, configured, is_method, method_type
from edge_sdk.methods.method import Method
from edge_sdk.protocol.graph import MAX_COHORT, MAX_HOLDERS
from firmware_bridge.core.errors import SettingError
from firmware_bridge.simulation import APPLIANCES

_TABLES = ("fleet", "privacy", "encoders", "distill", "methods")


@dataclass(frozen=True)
class Rules:
    """The `[fleet]` table: who takes part in a round, and how long each stage may take, in seconds."""

    min_meters: int = 3
    """The fewest meters in any sum. Each meter also has a minimum of its own."""
    start_meters: int = 0
    """The first round waits for this many meters, and starts as soon as it has them."""
    participation: float = 1.0
    """The share of each group that is called to a round, up to `max_cohort` meters."""
    max_cohort: int = 1000
    cohorts: int = 4
    """How many cohorts of a method that counts its examples may run at once."""
    dropout: float = 0.2
    collusion: float = 0.1
    """The shares of a sum's meters that may drop out, and that may collude."""
    holders: int | None = None
    threshold: int | None = None
    """So many of the `holders` of a meter's shares open them. Both replace what `dropout` and `collusion` give."""
    gather_s: float = 20.0
    """Rounds begin once no further meter has become ready for this long."""
    rest_s: float = 60.0
    """The pause before new examples start further rounds."""
    grace_s: float = 20.0
    """For slow meters, after a stage has waited twice as long as the others needed."""
    train_s: float = 600.0
    stage_s: float = 120.0
    upload_s: float = 600.0
    unmask_s: float = 900.0
    """The deadlines of a secure sum's four stages."""
    heartbeat_s: float = 30.0
    bench_s: float = 3600.0
    """The quarantine of meters that are suspected of spoiling sums, and the pause after a method's own fault."""
    scoring: bool = True
    """With exact sums: whether meters score each new model, on examples that they hold out of training."""

    def __post_init__(self) -> None:
        require_range("min_meters", self.min_meters, 2, MAX_COHORT)
        require_range("start_meters", self.start_meters, 0)
        require_range("participation", self.participation, 0.001, 1)
        require_range("max_cohort", self.max_cohort, self.min_meters, 20_000)
        # Each meter is sent its whole cohort, in one frame.
        object.__setattr__(self, "max_cohort", min(self.max_cohort, MAX_COHORT))
        require_range("cohorts", self.cohorts, 1, 64)
        require_range("dropout", self.dropout, 0, 0.4)
        require_range("collusion", self.collusion, 0, 0.3)
        require_range("heartbeat_s", self.heartbeat_s, 1, 3600)
        for name in ("gather_s", "rest_s", "grace_s", "train_s", "stage_s", "upload_s", "unmask_s", "bench_s"):
            require_range(name, getattr(self, name), 0, 1e9)
        if (self.holders is None) != (self.threshold is None):
            raise SettingError("give holders and threshold together, or neither")
        if self.holders is not None and self.threshold is not None:
            require_range("holders", self.holders, 3, MAX_HOLDERS)
            require_range("threshold", self.threshold, self.holders // 2 + 1, self.holders)
            if self.holders % 2 == 0:
                raise SettingError(f"holders must be odd, a meter and as many on each side, not {self.holders}")


@dataclass(frozen=True)
class PrivacySettings:
    """The `[privacy]` table."""

    exact: bool = False
    """Whether sums do without noise. Only meters that joined with `--exact-sums` then take part."""


@dataclass(frozen=True)
class FleetSettings:
    """A whole settings file.

    Raises:
        SettingError: A value is out of range, or a method is unknown or does not suit its signature.
    """

    method: str = ""
    """For every signature that it suits. Empty leaves each signature its usual method."""
    methods: dict[str, str] = field(default_factory=dict)
    """By signature."""
    vocabulary: tuple[str, ...] = APPLIANCES
    """The appliances that the fleet learns."""
    public: str = ""
    """The path of the public data set, whose labels are not read. Empty gives a simulated one."""
    validation: str = ""
    """The path of the data set that scores each new model. Empty gives a simulated one."""
    seed: int = 0
    """Fixes the feature maps, the first weights and the simulated sets."""
    fleet: Rules = field(default_factory=Rules)
    """The `[fleet]` table: who takes part in a round, and its deadlines."""
    encoders: EncoderSettings = field(default_factory=EncoderSettings)
    """The `[encoders]` table."""
    distill: DistillSettings = field(default_factory=DistillSettings)
    """The `[distill]` table."""
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each method's own table."""
    privacy: PrivacySettings = field(default_factory=PrivacySettings)
    """The `[privacy]` table."""

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**31)
        for signature, method in self.methods.items():
            if not method_type(method).task_type.suits(Profile(signature).signature):
                raise SettingError(f"methods: {method} does not suit the signature {signature}")
        for method in filter(None, (self.method, *self.methods.values(), *self.tables)):
            self.configured(method)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "FleetSettings":
        """Build the settings from a file's tables.

        Args:
            values: The file as `tomllib` reads it, without `format`.

        Raises:
            SettingError: A name is unknown, or a value has the wrong type or range.
        """
        names = {each.name for each in fields(cls)}
        # A method's table stands at the top of a file, and is kept under `tables`.
        tables = {name: value for name, value in values.items() if name not in names and is_method(name)}
        own = {name: value for name, value in values.items() if name not in tables}
        for name, value in own.items():
            if isinstance(value, dict) and name not in names:
                METHOD_PLUGINS.require(name, (*_TABLES, *METHODS), "a table of settings")
        return from_mapping(cls, overlay(own, {"tables": tables}))

    def configured(self, method: str) -> Method:
        """Return a method under these settings."""
        return configured(method, {"exact_sums": self.privacy.exact} | self.tables.get(method, {}))

    def method_for(self, signature: str) -> str:
        """Return the method that trains the meters of a signature, or nothing.

        Meters of watts train only if the operator names a method for them, or gives its table. Neither `fedtp` nor
        `separator` has improved their kWh by enough to be worth a household's privacy budget.
        """
        tabled = self.tables if signature == "power" else ()
        for method in (self.methods.get(signature), self.method, *tabled):
            if method and method_type(method).task_type.suits(signature):
                return method
        return USUAL_METHODS.get(signature, PLUGINS_METHOD)


def read_settings(config: Path | None, flags: dict[str, Any], assignments: Sequence[str]) -> FleetSettings:
    """Lay flags, then assignments, over a file. Paths in the file are relative to it."""
    values = {} if config is None else _anchored(read_toml(config), config.parent)
    for changes in (flags, *map(assigned, assignments)):
        values = overlay(values, _anchored(changes, Path()))
    try:
        return FleetSettings.of(values)
    except SettingError as error:
        raise SettingError(f"{config}: {error}" if config else str(error)) from None


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make the data sets' paths absolute. Other commands read the settings later, from another folder."""
    anchored = dict(values)
    for name in ("public", "validation"):
        path = values.get(name)
        if isinstance(path, str) and path.partition(":")[0] not in ("", "simulated"):
            anchored[name] = str((folder / Path(path).expanduser()).resolve())
    return anchored
