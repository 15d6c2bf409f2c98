"""How a meter stands with its fleet, for `status`, `doctor` and the page."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.membership import Membership
from edge_sdk.io.mqtt import KEEPALIVE_S, BrokerAddress, Connection
from edge_sdk.io.store.database import in_use
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.beats import WILL, Beat
from edge_sdk.protocol.frames import NO_SESSION, topic

_CLUSTER_KEEPALIVE_S = 30  # With another node to go to, a silent one is given up sooner.
_NOISY = "What this meter shares is added to other homes' and blurred with noise."
_EXACT = "This home has agreed to exact sums, which have no noise, and which no privacy budget limits. For the others,"


@dataclass(frozen=True)
class FleetStanding:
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


def broker_of(membership: Membership) -> BrokerAddress:
    """Return the fleet's broker as this meter logs in to it."""
    invite = membership.invite
    address = replace(BrokerAddress.parse(invite.broker), authority=invite.authority)
    return address if address.username else replace(address, username=invite.meter.hex(), password=invite.password)


def connection_of(membership: Membership, wake: Callable[[], None] = lambda: None) -> Connection:
    """Return this meter's connection to its fleet, not yet opened. `wake` is called when a frame arrives."""
    address, invite = broker_of(membership), membership.invite
    keepalive_s = _CLUSTER_KEEPALIVE_S if address.others else KEEPALIVE_S
    down = topic(invite.fleet, "down", invite.meter)

    def will(link: bytes) -> tuple[str, bytes]:
        beat = Beat(invite.meter, NO_SESSION, 0, WILL, link)
        return topic(invite.fleet, "up", invite.meter), beat.seal(invite.fleet, membership.channel().beat_key)

    farewell = will if membership.enrolled else None
    # The protocol repeats what is lost, and on NATS each subscription at QoS 1 is a replicated consumer.
    return Connection(address, [down], farewell=farewell, keepalive_s=keepalive_s, wake=wake, qos=0)


def standing(store: MeterStore) -> FleetStanding:
    """Return the meter's standing. It may be asked from any process."""
    membership = Membership.load(store)
    if membership is None or not membership.enrolled:
        return FleetStanding(False, waiting_for="this meter is in no fleet; `edge-sdk join INVITE` joins one")
    link, limits = store.db.get("fleet_link", {}), membership.limits
    running = store.db.path is None or in_use(store.db.path.parent)
    return FleetStanding(
        True,
        broker_of(membership),
        running and link.get("connected", False),
        link.get("waiting_for", "") if running else "the meter is not running; start `edge-sdk run`",
        tuple(link.get("vocabulary", ())),
        f"{_EXACT if limits.exact_sums else _NOISY} {Budget(store.db, limits.epsilon).summary()}",
        membership.enrolment(),
    )
