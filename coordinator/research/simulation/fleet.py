"""A coordinator and its meters, enrolled and wired together.

Neither end does any I/O of its own: each takes frames and the time, and returns frames. So a `Link` is all that a
simulation has to supply, and a test can supply one that loses or delays them.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from coordinator.config.settings import FleetSettings
from coordinator.rounds.node import CoordinatorNode
from coordinator.store import FleetStore
from coordinator.store.rounds import FAILED, RoundEntry
from coordinator.training.catalogue import Catalogue
from edge_sdk.core.observation import Labelled
from edge_sdk.core.privacy import YEARLY_EPSILON
from edge_sdk.core.profile import Profile
from edge_sdk.fleet.examples import ExampleSource, StoredExamples
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.fleet.node import MeterNode
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.frames import Identity
from edge_sdk.protocol.invite import Invite
from firmware_bridge.core.errors import Refusal

_MOST_FAILURES = 4  # Rounds in a row.
_QUIET_S = 1.0  # With nothing to do for this long, the fleet is at rest.


@dataclass(eq=False)
class SimulatedMeter:
    """A meter's store, and the state machine that runs on it."""

    store: MeterStore
    membership: Membership
    profile: Profile
    source: ExampleSource

    def __post_init__(self) -> None:
        self.id = self.membership.invite.meter
        self.restart()

    def restart(self) -> None:
        """Forget all that is not in the store, as a crash would."""
        self.node = MeterNode(self.store, self.membership, self.profile, self.source, settle_s=0)


def enrol(store: FleetStore, limits: Limits, broker: str = "") -> Membership:
    """Invite a meter and redeem its invite, with no broker between."""
    member, secret = store.roster.invite("", 60)
    seed, password = os.urandom(32), store.roster.password(member.id.hex())
    store.roster.enrol(member.id, secret, Identity(seed).public)
    invite = Invite(broker, store.fleet, member.id, store.identity.public, secret, password)
    return Membership(invite, seed, limits, enrolled=True)


class Link(Protocol):
    """Carries a simulated fleet's frames, and keeps its time."""

    @property
    def now(self) -> float:
        """Seconds on the link's clock."""

    def step(self, fleet: "SimulatedFleet") -> None:
        """Deliver what has arrived, and let both ends answer."""


class SimulatedFleet:
    """Add the meters, then iterate over `rounds`."""

    def __init__(
        self,
        settings: FleetSettings,
        catalogue: Callable[[FleetStore], Catalogue],
        link: Link,
        store: FleetStore | None = None,
    ) -> None:
        self.store = store or FleetStore()
        self.settings, self.catalogue, self.link = settings, catalogue(self.store), link
        self.meters: dict[bytes, SimulatedMeter] = {}
        self.restart()

    def restart(self) -> None:
        """Make the coordinator forget all that is not in its store, as a crash would."""
        self.node = CoordinatorNode(self.store, self.settings, self.catalogue, self.link.now)

    def add(self, profile: Profile, store: MeterStore, source: ExampleSource) -> SimulatedMeter:
        """Enrol a meter that accepts the fleet's minimum cohort size, its ε, and exact sums."""
        epsilon = max([YEARLY_EPSILON, *(table.get("epsilon") or 0 for table in self.settings.tables.values())])
        membership = enrol(self.store, Limits(self.settings.fleet.min_meters, epsilon=epsilon, exact_sums=True))
        meter = SimulatedMeter(store, membership, profile, source)
        self.meters[meter.id] = meter
        return meter

    def add_taught(self, profile: Profile, examples: Iterable[Labelled]) -> SimulatedMeter:
        """Enrol a meter whose household has labelled these observations."""
        store = MeterStore()
        for example in examples:
            store.examples.add(example.observation, example.appliance)
        return self.add(profile, store, StoredExamples(store))

    def rounds(self, patience_s: float = 900.0) -> Iterator[RoundEntry]:
        """Yield each round as it ends, until the fleet rests and every meter has its newest model."""
        ended: list[RoundEntry] = []
        self.store.rounds.on_end = ended.append
        failures, failure = 0, ""
        busy_s = moved_s = self.link.now  # When the fleet last had work, and when a round last ended.
        while self.link.now - busy_s < _QUIET_S:
            self.link.step(self)
            while ended:
                entry, moved_s = ended.pop(0), self.link.now
                failures = failures + 1 if entry.outcome == FAILED else 0
                failure = f"The last one failed: {entry.detail}. " if failures else ""
                if failures >= _MOST_FAILURES:
                    raise Refusal(f"{failures} rounds in a row have failed: {entry.detail}. {self._reasons()}")
                yield entry
            if faults := [scheduler.fault for scheduler in self.node.schedulers.values() if scheduler.fault]:
                raise Refusal(f"training has stopped: {faults[0]}")
            if any(scheduler.busy for scheduler in self.node.schedulers.values()) or not self._models_arrived():
                busy_s = self.link.now
            if self.link.now - moved_s > patience_s:
                raise Refusal(f"no round has ended for {patience_s:g} s. {failure}{self._reasons()}")

    def _models_arrived(self) -> bool:
        return all(
            meter.node.settled and meter.node.state_tag == self.node.group_status(self.node.served_as(meter.profile))[0]
            for meter in self.meters.values()
        )

    def _reasons(self) -> str:
        reasons = dict.fromkeys(meter.node.waiting_for for meter in self.meters.values())
        return "The meters say: " + ("; ".join(filter(None, reasons)) or "nothing")
