"""The coordinator half of a method: the sum of the meters' arrays in, the next model out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.profile import SIGNATURES, FeatureSpec, Profile
from edge_sdk.core.sums import HOLDERS, NAMES, TALLY, Noise, Request
from edge_sdk.features.encoders.images import is_image
from edge_sdk.learning.settings import NoiseSettings
from edge_sdk.methods.shipped import Priors

S = TypeVar("S", bound=NoiseSettings)

CLEAR = 0.5
"""The `Total.signal` from which a noisy sum teaches more than it blurs."""


@dataclass(frozen=True)
class Group:
    """Meters that share a feature map and a width."""

    profile: Profile
    features: FeatureSpec
    shape: tuple[int, ...]
    """Of one example's features."""
    public: Callable[[], Array]
    """The public set under this group's feature map, computed once."""
    prior: Priors | None = None
    """Given a supply in volts and a feature map, returns the public sums that a method may start from, if any."""


@dataclass(frozen=True)
class Fleet:
    """What a method may know of the fleet. Groups and appliance names are only ever added."""

    vocabulary: tuple[str, ...]
    groups: Mapping[str, Group]
    seed: int = 0
    public_size: int = 0
    ready: Mapping[str, int] = field(default_factory=dict)
    """While a round is planned: how many meters of each group would be called."""
    supply: int = 120
    """The nominal mains voltage of most meters."""


@dataclass(frozen=True)
class Sum:
    """One secure sum of a round. With too few survivors it is skipped, and the others go on."""

    request: Request
    groups: tuple[str, ...]
    follows: str = ""
    """Call only the meters counted in the previous round's sum of this name."""
    keep: bool = False
    """Keep the total, so that the operator can drop it later."""
    clip: float | None = None
    """With noise: the greatest length of one home's arrays, if it is not the method's `clip`."""
    share: float | None = None
    """With noise: its part of the round's cost, if a meter's sums do not share that equally."""

    @property
    def spends(self) -> bool:
        """Whether the meters send its contents only once, so that it must outlast a restart."""
        return self.keep or (self.request.kind in (TALLY, HOLDERS, NAMES) and not self.request.noise)


@dataclass(frozen=True)
class Total:
    """The result of a secure sum."""

    arrays: Arrays
    meters: int
    noise: Noise | None = None
    """What each meter did to its arrays."""
    signal: float = 1.0
    """From 0 to 1: how much of a step to believe, given the noise."""

    @property
    def deviation(self) -> float:
        """Of the noise in each value."""
        return self.noise.deviation * self.meters**0.5 if self.noise else 0.0


class ImplausibleSum(Exception):
    """No honest meters could have produced this total. The round is discarded."""


def is_private(settings: Mapping[str, Any]) -> bool:
    """Whether a method with these settings adds noise."""
    return not settings.get("exact_sums") or settings.get("epsilon") is not None


class Aggregator(ABC, Generic[S]):
    """A method's coordinator half. All that it remembers is in `state`, which is stored after each round.

    No call changes the arrays that it is given.
    """

    settings_type: type[S]
    signatures: ClassVar[tuple[str, ...]] = ("blocks", "harmonics", "vi", "mtf", "current")
    """The signatures that the method learns from."""
    encoders: ClassVar[tuple[str, ...]] = ()
    """The method's own encoders, which need no feature map. Empty if it takes those of the fleet."""
    joins_signatures: ClassVar[bool] = False
    """Whether meters with different signatures learn from each other."""
    meters_need_public: ClassVar[bool] = False
    """Whether the public set is sent to the meters."""
    needs_public: ClassVar[bool] = False
    """Whether either half reads the public set."""
    deterministic: ClassVar[bool] = False
    """Two such sums reveal their difference, so rounds wait until a floor's worth of meters has news."""
    tallied: ClassVar[tuple[str, ...]] = ()
    """The arrays of a group's state that describe one cohort's count. With any, cohorts can run at the same time."""
    personal: ClassVar[bool] = False
    """Whether each meter predicts with a state of its own."""
    default_widths: ClassVar[tuple[float, ...]] = (1.0,)
    """The widths that an experiment deals out to its meters."""
    alone: ClassVar[Mapping[str, Any]] = {}
    """Settings that let one holder of examples train by itself."""
    needs_student: ClassVar[bool] = True
    """Whether a meter that has the method's model is also sent the distilled one."""
    noisy_defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings whose defaults are different with noise."""
    homes_needed: ClassVar[int] = 500
    """About how many homes it takes to learn through the default noise."""
    sums_a_round: ClassVar[int] = 1
    """How many one meter joins, at most. They share the round's cost."""

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @classmethod
    def suits(cls, signature: str) -> bool:
        """Whether the method learns from a signature. One that takes the fleet's feature maps takes a plug-in's too."""
        return signature in cls.signatures or not (signature in SIGNATURES or cls.encoders)

    @property
    def private(self) -> bool:
        """Whether its sums carry noise. A method then only plans them, and uses `Total.signal` of each step."""
        return is_private(vars(self.settings))

    @property
    def by_itself(self) -> dict[str, Any]:
        """The settings that change when one holder of examples trains alone, with nothing to hide."""
        return {"exact_sums": True, "epsilon": None, **self.alone}

    def starts_trained(self, state: Arrays, fleet: Fleet, group: str) -> bool:
        """Whether a group's noisy steps set out from a trained model, as one that ships, which they leave as good."""
        return False

    def restorable(self, state: Arrays) -> Arrays:
        """Return the part of the state that a rollback winds back."""
        return state

    def default_encoder(self, signature: str) -> str:
        """Return the encoder for meters that name none."""
        pictured = signature == "blocks" or is_image(signature)
        usual = "kernel" if signature == "harmonics" else "builtin" if pictured else "raw"
        return next(iter(self.encoders), usual)

    def lowered_floors(self, counts: Array, fleet: Fleet) -> dict[str, Any]:
        """Return the settings that a trial needs when its meters have only `counts`, meters × classes, of examples."""
        return {}

    def chosen(self, fleet: Fleet, group: str) -> dict[str, Any]:
        """Return what the settings that were left open come to for a group, for an experiment's report."""
        return {}

    def warnings(self) -> list[str]:
        """Return what the operator should be told about the settings."""
        return []

    def waiting(self, state: Arrays, fleet: Fleet, group: str) -> str:
        """Return why a group's examples cannot be used yet, if the method knows a reason."""
        return ""

    def short_of_holders(self, state: Arrays, fleet: Fleet, group: str) -> list[str]:
        """Return the appliances that some homes hold, but too few for an exact sum. Noisy sums count no holders."""
        return []

    def taught(self, model: Arrays) -> bool:
        """Whether a group's model knows anything yet, and so is worth publishing."""
        return bool(model["known"].any())

    @abstractmethod
    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        """Start from an empty state, or make room for new groups and appliance names, losing nothing."""

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        """Return the state from which a group trains on from a saved model, or None if the method cannot.

        The model may know only the first names of the vocabulary: `prepare` is called next.
        """
        return None

    def census(self, fleet: Fleet) -> list[Sum]:
        """Plan the sums, if any, in which meters declare what they hold before a campaign."""
        return []

    @abstractmethod
    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        """Plan a round. `step` counts the rounds since meters brought new examples; none means rest."""

    @abstractmethod
    def update(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        """Return the next state from the sums that completed, or raise `ImplausibleSum`."""

    @abstractmethod
    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        """Return the arrays that the meters of one group receive."""

    def files(self, state: Arrays, fleet: Fleet, group: str) -> dict[str, bytes]:
        """Return any files that go with the group's model, such as an ONNX network."""
        return {}

    def retract(self, state: Arrays, name: str, total: Total, fleet: Fleet) -> Arrays:
        """Take a kept total out again. Only methods that keep totals are asked."""
        raise NotImplementedError
