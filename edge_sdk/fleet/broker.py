"""A meter's connection to its fleet's broker: how it logs in, what it listens to, and the will that it leaves."""

from collections.abc import Callable
from dataclasses import replace

from edge_sdk.fleet.membership import Membership
from edge_sdk.io.mqtt import KEEPALIVE_S, BrokerAddress, Connection
from edge_sdk.protocol.beats import WILL, Beat
from edge_sdk.protocol.frames import NO_SESSION, topic

_CLUSTER_KEEPALIVE_S = 20  # With another node to go to, a dead machine's is given up within the minute.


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
