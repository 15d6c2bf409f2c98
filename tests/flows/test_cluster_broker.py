"""A fleet on three real NATS nodes, as `fedcoord broker-config` writes them."""

from contextlib import closing

import pytest

from benchmarks.processes import wait_for
from coordinator.research.simulation.fleet import enrol
from coordinator.service.broker import control
from coordinator.service.broker.addresses import coordinator_connection, use_external
from edge_sdk import FleetClient, Meter, MeterStore, Profile, join
from edge_sdk.fleet.broker import connection_of
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.protocol.frames import topic
from edge_sdk.protocol.invite import Invite
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import cli

pytestmark = pytest.mark.slow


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
    hub = site.enter_context(coordinator_connection(site.store, use_external(site.store, cluster.urls)))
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
    monkeypatch.setattr(control, "_LOOK_EVERY_S", 0.1)
    with control.repeating_revocations(site.state):
        wait_for(lambda: "refused the connection" in neighbour.problem)
