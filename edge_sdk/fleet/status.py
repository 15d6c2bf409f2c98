"""How a meter stands with its fleet, for `edge-sdk status`, `doctor` and the page.

Those may run in another process than the meter, so the running `client` writes what only it knows into the store.
"""

from dataclasses import dataclass

from edge_sdk.fleet.broker import broker_of
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.membership import Membership
from edge_sdk.io.mqtt import BrokerAddress
from edge_sdk.io.store.database import in_use
from edge_sdk.io.store.meter import MeterStore

_NOISY = "What this meter shares is added to other homes' and blurred with noise."
_EXACT = "This home has agreed to exact sums, which have no noise, and which no privacy budget limits. For the others,"


@dataclass(frozen=True)
class FleetStatus:
    """As the running meter last wrote it down."""

    joined: bool
    broker: BrokerAddress | None = None
    """With this meter's credentials."""
    connected: bool = False
    """Whether the coordinator is answering."""
    waiting_for: str = ""
    """In words: why the meter is not connected, or in no round."""
    vocabulary: tuple[str, ...] = ()
    privacy: str = ""
    """In words: what protects this home, and how much of its budget is used."""
    enrolment: str = ""
    """In words: who says which meters are real."""


def fleet_status(store: MeterStore) -> FleetStatus:
    """Return how the meter stands with its fleet. It may be asked from any process."""
    membership = Membership.load(store)
    if membership is None or not membership.enrolled:
        return FleetStatus(False, waiting_for="this meter is in no fleet; `edge-sdk join INVITE` joins one")
    link, limits = store.db.get("fleet_link", {}), membership.limits
    running = store.db.path is None or in_use(store.db.path.parent)
    return FleetStatus(
        True,
        broker_of(membership),
        running and link.get("connected", False),
        link.get("waiting_for", "") if running else "the meter is not running; start `edge-sdk run`",
        tuple(link.get("vocabulary", ())),
        f"{_EXACT if limits.exact_sums else _NOISY} {Budget(store.db, limits.epsilon).summary()}",
        membership.enrolment(),
    )
