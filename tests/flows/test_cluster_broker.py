"""A fleet on three real NATS nodes, as `fedcoord broker-config` writes them."""

from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks.processes import free_ports, nats_node, wait_for
from coordinator.research.simulation.fleet import enrol
from coordinator.service.broker import revocations
from coordinator.service.broker.addresses import coordinator_connection, place_outside
from edge_sdk import FleetClient, Meter, MeterStore, Profile, join
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.fleet.standing import broker_of, connection_of
from edge_sdk.io.mqtt import Connection
from edge_sdk.protocol.frames import topic
from edge_sdk.protocol.invite import Invite
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import cli


class Cluster:
    def __init__(self, site):
        self.site, self.port = site, free_ports(9)
        said = cli("fedcoord", "broker-config", "--nats", *self.state, "--port", self.port, "--bind", "127.0.0.1")
        self.urls = said.partition("--broker ")[2].split()[0]
        self.nodes = [self.start(number) for number in range(3)]

    @property
    def state(self):
        return "--state", self.site.state

    def start(self, number):
        configuration = self.site.state / "nats" / f"node{number + 1}" / "nats.conf"
        return self.site.enter_context(nats_node(configuration, self.port + 3 * number))

    def kill(self, number):
        self.nodes[number].kill()
        self.nodes[number].wait()

    def connect(self, invite, number, subscriptions=(), **changes):
        """Log in with an invite's credentials, to one node alone."""
        address = replace(broker_of(Membership(invite, b"")), port=self.port + 3 * number, others=(), **changes)
        return self.site.enter_context(Connection(address, subscriptions, qos=0, spread_s=0.2))


@pytest.fixture
def cluster(site):
    return Cluster(site)


def test_a_round_completes_after_the_coordinators_node_dies(site, cluster):
    site.place = ("--broker", cluster.urls)
    site.serve("heads.rounds=1", "fleet.start_meters=3", exact=False)
    stores, clients = [], []
    for number in range(3):
        site.join(f"meter{number}")
        stores.append(site.enter_context(closing(MeterStore(site.folder / f"meter{number}"))))
        clients.append(site.enter_context(FleetClient(site.folder / f"meter{number}", Profile(), settle_s=0)))
    assert any(Membership.load(store).invite.broker == cluster.urls for store in stores)
    wait_for(lambda: all(client.node.answered for client in clients))
    cluster.kill(0)
    for number, store in enumerate(stores):
        Meter(store).learn(observe(simulate_cycles(1, number)))
    wait_for(lambda: all(store.installed("model") for store in stores), 200)
    assert max(entry.counted for entry in site.store.rounds.recent(5)) == 3
    assert "Traceback" not in site.log("fleet")


def test_each_meter_has_its_own_topics_until_it_is_revoked(site, cluster, monkeypatch):
    own, other = map(Invite.parse, cli("fedcoord", "invite", *cluster.state, "--count", 2, "--name", "flat").split())
    up, down = ([topic(own.fleet, way, each.meter) for each in (own, other)] for way in ("up", "down"))
    hub = site.enter_context(coordinator_connection(site.store, place_outside(site.store, cluster.urls)))
    meter, neighbour = cluster.connect(own, 1, [*down, "#"]), cluster.connect(other, 1, down[1:])
    stranger = cluster.connect(own, 1, password=site.store.roster.password(own.meter.hex()))
    wait_for(lambda: hub.connected and meter.connected and neighbour.connected and "refused" in stranger.problem)
    assert meter.refused == (down[1], "#")

    def heard(sender, topics, receiver):
        for name in topics:
            sender.publish(name, b"frame")
        return receiver.receive(0.2)

    assert wait_for(lambda: heard(meter, up[::-1], hub))[0] == up[0]
    assert wait_for(lambda: heard(hub, down[::-1], meter))[0] == down[0]

    with closing(MeterStore(site.folder / "moved")) as store:  # It joined while the fleet had another broker.
        (before := enrol(site.store, Limits(), "mqtt://elsewhere")).save(store)
        join(site.folder / "moved", cli("fedcoord", "invite", *cluster.state, "--renew", before.invite.meter.hex()))
        with connection_of(moved := Membership.load(store)) as connection:
            assert wait_for(lambda: connection.connected) and moved.seed == before.seed
    assert "no meter that has joined" in cli("fedcoord", "invite", *cluster.state, "--renew", own.meter.hex(), ok=False)

    cluster.kill(0)
    assert "Revoked" in cli("fedcoord", "revoke", "flat-1", *cluster.state)
    wait_for(lambda: "refused the connection" in meter.problem)
    assert neighbour.connected and neighbour.connections == 1
    cluster.start(0)  # It was down, and learns of the revocation from the others.
    late = cluster.connect(own, 0)
    wait_for(lambda: "refused the connection: Not authorized" in late.problem)

    site.store.roster.revoke("flat-2")  # As if no node had answered the command.
    monkeypatch.setattr(revocations, "_LOOK_EVERY_S", 0.1)
    with revocations.keeping_current(site.state):
        wait_for(lambda: "refused the connection" in neighbour.problem)
