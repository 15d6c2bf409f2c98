"""The settings of `fedtp`, which both of its halves read."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Literal

from edge_sdk.core.names import clean_name
from edge_sdk.core.settings import Range, require_range
from edge_sdk.learning.settings import AveragingSettings
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

WINDOW_STEP = 128
"""The readings that the network's widest pool spans."""
WHOLE, FROZEN = "raw", "frozen"
"""A power meter's two encoders: with the first it trains the whole network, with the second the last layer."""


@dataclass(frozen=True)
class Rule:
    """When one appliance counts as ON. What is left out takes the default for the appliance's name."""

    threshold_w: float | None = None
    min_on_s: float | None = None
    min_off_s: float | None = None
    max_w: float | None = None
    """The most that it draws. Estimates of its power lie below this."""
    columns: tuple[str, ...] | None = None
    """Other names that its submeter goes by."""


_ANY = Rule(20.0, 0.0, 0.0, 4000.0, ())
# The first three have the thresholds and durations of TP-NILM (Massidda et al. 2020).
_USUAL = {
    "fridge": Rule(50.0, 60.0, 60.0, 400.0, ("refrigerator", "fridge freezer")),
    "dishwasher": Rule(10.0, 1800.0, 1800.0, 3000.0, ()),
    "washingmachine": Rule(20.0, 1800.0, 180.0, 3000.0, ("washer", "washer dryer")),
    "freezer": Rule(40.0, 60.0, 60.0, 400.0, ("chest freezer",)),
    "tumbledryer": Rule(100.0, 600.0, 600.0, 6000.0, ("dryer",)),
    "kettle": Rule(500.0, 0.0, 0.0, 3500.0, ()),
    "microwave": Rule(200.0, 0.0, 0.0, 3000.0, ()),
}


@dataclass(frozen=True)
class Appliance:
    """One output of a model, with its durations counted in readings."""

    name: str
    threshold_w: float
    max_w: float
    min_on: int
    min_off: int
    keys: tuple[str, ...]
    """The `name_key` of each name for its submeter, the best first."""


@dataclass(frozen=True)
class FedTPSettings(AveragingSettings):
    """The table `[fedtp]`. docs/methods.md explains its settings."""

    appliances: tuple[str, ...] = ("fridge", "dishwasher", "washing_machine")
    rules: dict[str, Rule] = field(default_factory=dict)
    period_s: Annotated[float, Range(1, 3600)] = 60.0
    scale_w: Annotated[float, Range(1, 1e10)] = 2000.0
    """The network sees power in units of this."""
    on_probability: Annotated[float, Range(0.01, 0.99)] = 0.5

    window: Annotated[int, Range(WINDOW_STEP, 4096)] = 256
    """In readings."""
    channels: Annotated[int, Range(2, 128)] = 16
    attention: bool = True
    start_from: str = "auto"

    steps: Annotated[int, Range(1, 1e6)] = 10
    batch_size: Annotated[int, Range(2, 1024)] = 16
    learning_rate: Annotated[float, Range(1e-9, 1)] = 3e-3
    weight_decay: Annotated[float, Range(0, 1)] = 1e-5
    settle_below: float = 0.5
    """Batch-norm statistics are frozen once the learning rate is below this share of its start."""
    personal_steps: Annotated[int, Range(0, 10_000)] = 1000
    """After the rounds, each house fits a copy of its own for this many steps."""

    noise: Annotated[float, Range(0, 1)] = 0.0025
    """The greatest deviation of the noise on a training window, in units of `scale_w`."""
    mix_alpha: Annotated[float, Range(0, 100)] = 0.2
    """α of mixup (section 3.3)."""
    remix: Annotated[float, Range(0, 1)] = 0.7
    """The share of windows that are rebuilt into other homes."""

    rounds: int = 80
    server: Literal["average", "yogi"] = "yogi"
    server_learning_rate: float = 0.02
    server_beta1: float = 0.5
    max_change: float = 1024.0
    max_examples: int = 20_000

    views: bool = True
    """Whether the network also sees the level and the step compressed."""
    skips: bool = True
    """Whether the decoder also sees the encoder's early layers."""
    watts_loss: bool = True
    """Whether the error in watts trains the trunk. It always trains the last layer's rows for watts."""
    guards: bool = True
    """Whether heat pumps and clouds are kept from being taken for a washing cycle."""
    optimiser: Literal["adamw", "adam"] = "adamw"
    schedule: Literal["cosine", "plateau"] = "cosine"
    """The rate falls over the rounds, or each meter lowers its own, and sends its best epoch, by validation loss."""
    epochs: Annotated[int, Range(1, 10_000)] = 1
    """In a round, each of `steps` steps."""
    validation_share: Annotated[float, Range(0.01, 0.5)] = 1 / 9
    """Under `plateau`. The paper trains on 80% and validates on 10%."""
    patience: Annotated[int, Range(0, 10_000)] = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("the number of appliances", len(self.appliances), 1, 64)
        if self.window % WINDOW_STEP:
            raise SettingError(f"window must be a multiple of {WINDOW_STEP}, not {self.window}")
        keys = [name_key(clean_name(name)) for name in self.appliances]
        if len(set(keys)) < len(keys):
            raise SettingError(f"an appliance is named twice in {', '.join(self.appliances)}; name each once")
        given = {name_key(name): rule for name, rule in self.rules.items()}
        if stray := [name for name in self.rules if name_key(name) not in keys]:
            raise SettingError(f"there are rules for {stray[0]!r}, but it is not in appliances; add it there")
        # Written out in full, so that a saved model keeps its meaning if a default changes.
        rules = {name: _complete(name, given.get(name_key(name), Rule())) for name in self.appliances}
        object.__setattr__(self, "rules", rules)

    @property
    def head_keys(self) -> list[str]:
        """The name of each appliance's head, in the order of the model's outputs."""
        return list(map(name_key, self.rules))

    @property
    def outputs(self) -> tuple[Appliance, ...]:
        """The appliances, in the order of the model's outputs."""
        return tuple(
            Appliance(
                name,
                rule.threshold_w or 0.0,
                rule.max_w or 0.0,
                math.ceil((rule.min_on_s or 0) / self.period_s),
                math.ceil((rule.min_off_s or 0) / self.period_s),
                tuple(map(name_key, (name, *(rule.columns or ())))),
            )
            for name, rule in self.rules.items()
        )


def _complete(name: str, given: Rule) -> Rule:
    changes = {setting: value for setting, value in asdict(given).items() if value is not None}
    values = asdict(_USUAL.get(name_key(name), _ANY)) | changes
    require_range(f"threshold_w of {name}", values["threshold_w"], 1e-3, 1e10)
    require_range(f"max_w of {name}", values["max_w"], values["threshold_w"], 1e10)
    for duration in ("min_on_s", "min_off_s"):
        require_range(f"{duration} of {name}", values[duration], 0, 86_400)
    return replace(given, **values)
