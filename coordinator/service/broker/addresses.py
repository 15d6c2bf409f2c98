"""Which broker the fleet uses, how the coordinator logs in to it, and the invites that tell meters the same.

`serve` records its broker in the store, so that `fedcoord invite`, in another process, can name it.
"""

import re
import socket
from dataclasses import asdict, dataclass, replace

from coordinator.config.credentials import COORDINATOR
from coordinator.service.broker.embedded import DEFAULT_PORT, free_port
from coordinator.service.broker.tokens import Tokens
from coordinator.store import FleetStore
from coordinator.store.roster import Member
from edge_sdk.core.settings import from_mapping
from edge_sdk.io.mqtt import BrokerAddress, Connection, split_urls
from edge_sdk.io.web.addresses import LOOPBACK, split_address
from edge_sdk.protocol.frames import COORDINATORS, topic
from edge_sdk.protocol.invite import Invite
from firmware_bridge.core.errors import SettingError

# Every meter waits while the coordinator is away, so it gives up a silent node within about 30 s, and moves on at once.
_KEEPALIVE_S, _SPREAD_S = 15, 0.5


@dataclass(frozen=True)
class BrokerRecord:
    """What the store remembers of the broker."""

    url: str = ""
    """As meters reach it; a cluster's nodes are parted by commas."""
    embedded_port: int = 0
    """Kept, because invites have named it."""
    authority: str = ""
    """The certificate, in PEM, that the broker's must chain to; empty for the system's."""
    mosquitto: str = ""
    """The folder that `broker-config` wrote for Mosquitto."""
    nats: bool = False
    """Whether `broker-config` wrote a NATS cluster."""
    written: str = ""
    """The `url` of the broker that `broker-config` wrote, kept while another is in use."""

    @classmethod
    def load(cls, store: FleetStore) -> "BrokerRecord":
        """Return what the store holds."""
        kept = from_mapping(cls, store.db.get("broker", {}), strict=False)
        if kept.mosquitto and not kept.written and kept.authority and kept.url.startswith("mqtts:"):
            return replace(kept, written=kept.url)  # The first release stored no `written`.
        return kept

    @property
    def on_nats(self) -> bool:
        """Whether the cluster that `broker-config` wrote is the broker in use."""
        return self.nats and self.url == self.written

    def is_own(self, address: BrokerAddress) -> bool:
        """Whether an address is that of the broker that `broker-config` wrote, under any of its host's names."""
        ports = {node.port for node in BrokerAddress.parse(self.written).nodes} if self.written else set()
        return all(node.tls and node.port in ports and node.username in ("", COORDINATOR) for node in address.nodes)

    def save(self, store: FleetStore) -> None:
        """Keep it in the store."""
        store.db.set("broker", asdict(self))


def use_embedded(store: FleetStore, listen: str | None) -> tuple[str, BrokerAddress]:
    """Record the embedded broker as the fleet's. Return the host that it binds, and the coordinator's login."""
    with store.db.transaction():
        kept = BrokerRecord.load(store)
        host, port = split_address(listen or LOOPBACK, kept.embedded_port)
        port = port or free_port(DEFAULT_PORT)
        everywhere = host in ("0.0.0.0", "::")
        url = BrokerAddress(socket.gethostname() if everywhere else host, port).url
        replace(kept, url=url, embedded_port=port).save(store)
    own = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return host, BrokerAddress(own, port, False, COORDINATOR, store.roster.password(COORDINATOR))


def use_external(store: FleetStore, url: str) -> BrokerAddress:
    """Record a broker, or a cluster, that runs by itself as the fleet's. Return the coordinator's login."""
    address, kept = BrokerAddress.parse(url), BrokerRecord.load(store)
    if kept.is_own(address):  # Meters know it by its public names, whatever the coordinator calls it.
        kept = replace(kept, url=kept.written, authority=store.db.get("authority")[0])
    else:
        kept = replace(kept, url=address.urls, authority="")
    kept.save(store)
    if not address.username:
        password = Tokens(store).password(None) if kept.on_nats else store.roster.password(COORDINATOR)
        address = replace(address, username=COORDINATOR, password=password)
    return replace(address, authority=kept.authority)


def coordinator_connection(store: FleetStore, address: BrokerAddress) -> Connection:
    """Return the coordinator's connection, not yet opened. The protocol repeats what is lost, so it is at QoS 0."""
    topics = [topic(store.fleet, "up", None), topic(store.fleet, "down", COORDINATORS)]
    return Connection(address, topics, keepalive_s=_KEEPALIVE_S, qos=0, spread_s=_SPREAD_S)


def invite(store: FleetStore, name: str = "", valid_s: float = 7 * 86_400, url: str | None = None) -> Invite:
    """Issue an invite. `url` replaces the broker's addresses, and may hold credentials of its own."""
    if url is not None:
        BrokerAddress.parse(url)
    elif not BrokerRecord.load(store).url:
        use_embedded(store, None)
    return _invite_for(store, *store.roster.invite(name, valid_s), url)


def renewed(store: FleetStore, meter: str, url: str | None = None) -> Invite:
    """Return an invite that gives an enrolled meter the broker's present addresses. It enrols no other meter.

    Raises:
        SettingError: No enrolled meter has this id, in hexadecimal.
    """
    member = store.roster.get(bytes.fromhex(meter)) if re.fullmatch("(?i)([0-9a-f]{2})+", meter) else None
    if member is None or member.status != "enrolled":
        raise SettingError(f"no meter that has joined has the id {meter!r}; give an id from `fedcoord meters`")
    BrokerAddress.parse(url or BrokerRecord.load(store).url)
    return _invite_for(store, member, b"", url)


def named_host(host: str) -> str:
    """Return a host's name or address as URLs and certificates hold it.

    Raises:
        SettingError: It is neither.
    """
    bare = host.strip("[]")
    if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}", bare):
        raise SettingError(f"--host is a name or an address, with no scheme and no port, not {host!r}")
    return BrokerAddress.parse(BrokerAddress(bare).url).host


def _invite_for(store: FleetStore, member: Member, secret: bytes, url: str | None) -> Invite:
    kept = BrokerRecord.load(store)
    urls = split_urls(url or kept.url)
    if login := urls[0].partition("://")[2].rpartition("@")[0]:
        for number, each in enumerate(urls):  # Nodes share the first one's credentials, and the order is to change.
            if "@" not in each:
                urls[number] = each.replace("://", f"://{login}@", 1)
    first = urls.pop(member.number % len(urls))  # In turn, so that the nodes share the meters evenly.
    password = Tokens(store).password(member.id) if kept.on_nats else store.roster.password(member.id.hex())
    broker = ",".join((first, *urls))
    return Invite(broker, store.fleet, member.id, store.identity.public, secret, password, kept.authority)
