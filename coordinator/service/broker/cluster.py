"""A NATS cluster's configuration for one fleet: TLS everywhere, and a token for each meter.

Three nodes carry on when any one is lost. More nodes add capacity and no safety, as NATS keeps three copies of its MQTT
sessions; with two of three lost, the last takes no new connection. An invite lists every node, and a client that loses
its own moves to another after a random wait (see `edge_sdk.io.mqtt.Connection`), where it then stays.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from coordinator.service.broker.addresses import BrokerRecord, named_host
from coordinator.service.broker.certificates import fleet_authority, new_server
from coordinator.service.broker.folder import UNIT, account_for, require_plain, unit, write_folder
from coordinator.service.broker.tokens import Tokens
from coordinator.store import FleetStore
from edge_sdk.io.mqtt import BrokerAddress
from firmware_bridge.core.errors import SettingError

CONFIGURATION = "nats.conf"
NODES = 3
"""The fewest that outlive the loss of one: MQTT's sessions need a majority."""
PORTS_A_NODE = 3
"""Meters use the first, the coordinator's `control` the second, and the other nodes the third."""

_TEMPLATE = """\
# Written by `fedcoord broker-config`. Invites need no change here, and `fedcoord revoke` tells the running nodes.
server_name: {name}
max_connections: 1000000
# The account's token lists every revoked meter.
max_payload: 8MB
# Every meter's frames go to the coordinator, and a meter's link may be slow.
max_pending: 256MB
write_deadline: "60s"
ping_interval: "10s"

mqtt {{
  host: "{bind}"
  port: {port}
  tls {{ {tls} }}
  authorization {{ timeout: 30 }}
  stream_replicas: 3
}}

host: "{bind}"
port: {control_port}
tls {{ {tls} }}

cluster {{
  name: fleet-{fleet}
  host: "{bind}"
  port: {route_port}
  no_advertise: true
  tls {{ {tls}, ca_file: "{folder}/authority.crt" }}
  routes: [{routes}]
}}

# NATS keeps its MQTT sessions here, and the sealed log of a standby. No frame is stored.
jetstream {{ store_dir: "{folder}/data", max_memory_store: 256MB, max_file_store: 50GB }}

operator: "{operator}"
system_account: {system}
resolver {{ type: full, dir: "{folder}/accounts", interval: "10s" }}
resolver_preload {{
  {system}: "{system_token}"
  {account}: "{account_token}"
}}
"""


def write_cluster(
    store: FleetStore, folder: Path, hosts: Sequence[str], port: int, bind: str = "", user: str = ""
) -> list[Path]:
    """Write a folder for each node, and make the cluster the broker that invites name.

    Args:
        store: The fleet.
        folder: Where `node1`, `node2` and so on are written.
        hosts: Each node's name or address, as meters and the other nodes reach it. One host gets three nodes.
        port: A node takes three ports from this one up, and a further node on the same host takes the next three.
        bind: The one address to listen on, if not all.
        user: The account that runs the nodes.

    Returns:
        Each node's configuration file.

    Raises:
        SettingError: There are two hosts, or a host, port, path or user is not valid.
    """
    folder, nodes = folder.resolve(), _node_addresses(hosts, port)
    require_plain(folder, bind)
    account, tokens, files = account_for(folder, user), Tokens(store), []
    with store.db.transaction():
        authority, authority_key = fleet_authority(store)
        shared = {
            "bind": bind or "0.0.0.0",  # NATS takes this to include IPv6.
            "fleet": store.fleet.hex(),
            "operator": tokens.operator(),
            "system": tokens.system.public,
            "system_token": tokens.system_account(),
            "account": tokens.account.public,
            "account_token": tokens.fleet_account(refused_meters(store)),
        }
        for number, node in enumerate(nodes, 1):
            own = folder / f"node{number}"
            text = _TEMPLATE.format(
                **shared,
                name=own.name,
                folder=own,
                port=node.port,
                control_port=node.port + 1,
                route_port=node.port + 2,
                tls=f'cert_file: "{own}/broker.crt", key_file: "{own}/broker.key", timeout: 30',
                routes=", ".join(f'"{_nats_url(other, 2)}"' for other in nodes if other != node),
            )
            certificate, key = new_server(authority_key, [node.host], peer=True)
            keys = {"authority.crt": authority, "broker.crt": certificate, "broker.key": key}
            files.append(own / CONFIGURATION)
            write_folder(own, {CONFIGURATION: text, UNIT: unit("nats-server", files[-1], account), **keys}, account)
        urls, kept = ",".join(node.url for node in nodes), BrokerRecord.load(store)
        replace(kept, url=urls, written=urls, authority=authority, mosquitto="", nats=True).save(store)
    return files


def control_urls(kept: BrokerRecord) -> list[str]:
    """Return where each node speaks NATS's own protocol."""
    return [_nats_url(node, 1) for node in BrokerAddress.parse(kept.written).nodes]


def refused_meters(store: FleetStore) -> list[bytes]:
    """Return the meters that were revoked, and those whose invites expired unused."""
    return [member.id for member in store.roster.members() if member.status in ("revoked", "expired")]


def _node_addresses(hosts: Sequence[str], port: int) -> list[BrokerAddress]:
    """Return each node's MQTT address."""
    names = [named_host(host) for host in hosts]
    if len(names) == 1:
        names *= NODES
    if len(names) < NODES:
        raise SettingError(
            f"a cluster needs {NODES} nodes to outlive one; give --host {NODES} times, or once for a trial"
        )
    nodes = []
    for number, name in enumerate(names):
        earlier_on_host = names[:number].count(name)
        nodes.append(BrokerAddress(name, port + PORTS_A_NODE * earlier_on_host, tls=True))
    if max(node.port for node in nodes) + PORTS_A_NODE > 65_536:
        raise SettingError(f"each node takes {PORTS_A_NODE} ports, which would pass 65535; choose a lower --port")
    return nodes


def _nats_url(node: BrokerAddress, offset: int) -> str:
    return replace(node, port=node.port + offset).url.replace("mqtts", "nats", 1)
