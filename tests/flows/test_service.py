"""`serve` and `run` as separate processes, through real brokers."""

import gzip
import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.processes import free_ports, mosquitto, wait_for
from coordinator.config.credentials import COORDINATOR
from coordinator.service.broker.addresses import invite
from coordinator.service.broker.embedded import EmbeddedBroker, free_port
from edge_sdk import MeterStore
from edge_sdk.fleet.broker import broker_of
from edge_sdk.fleet.membership import Membership
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.protocol.frames import topic
from edge_sdk.protocol.invite import Invite
from firmware_bridge import open_dataset
from firmware_bridge.core.errors import Refusal
from tests.fleet_bench import cli

pytestmark = pytest.mark.slow

TRIAL = ("heads.min_holders=1", "fleet.start_meters=3")
METERS = ("one", "two", "three")


def installed(site, name):
    store = MeterStore(site.folder / name)
    found = store.installed("model")
    store.close()
    return found


def test_real_recordings_are_learnt_while_an_eavesdropper_sees_nothing(site, data):
    site.serve(*TRIAL)
    heard = []
    with Connection(BrokerAddress.parse(f"mqtt://{site.place[1]}"), ["#"]) as eavesdropper:
        wait_for(lambda: eavesdropper.connected)
        for name, house in zip(METERS, ("take1", "take3", "take1"), strict=True):
            site.join(name)
            site.run(name, data / "switching", "--house", house)
        wait_for(lambda: all(installed(site, name) for name in METERS) and site.store.registry.latest >= 8)
        while (message := eavesdropper.receive(0.3)) or not heard:
            heard += [message[1]] if message else []
    traffic, model = b"".join(heard), site.store.blobs.get(installed(site, "one")[1])
    assert len(traffic) > 3 * 500_000
    for secret in (b"Laptop", b"Microwave", b"blocks", b"heads", b"Shares", model[-3000:-2984], bytes(48)):
        assert secret not in traffic

    site.join("newcomer")
    events = site.replay("newcomer", data / "switching", "--house", "take4", "--no-labels")
    truth = {each.file: each.appliance for each in open_dataset(data / "switching").recordings}
    first = {event["file"]: event for event in reversed(events)}
    named = {file: event for file, event in first.items() if event["appliance"] != "unknown"}
    assert len(first) == 7 and len(named) >= 5
    assert all(event["appliance"] == truth[file] and event["by"] == "model" for file, event in named.items())
    status = json.loads(cli("fedcoord", "status", "--state", site.state, "--json"))
    assert max(meter["bytes_up"] + meter["bytes_down"] for meter in status["meters"]) < 4e6
    assert "in use" in cli("fedcoord", "models", "--state", site.state)


def children(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


@pytest.mark.user_fault("a restarted meter never gets work again")
def test_the_fleet_goes_on_after_kill_9_of_each_part(site):
    settings = ('method="fedavg"', "fedavg.rounds=400", "fleet.start_meters=3", "fleet.heartbeat_s=2")
    coordinator, meters = site.serve(*settings), {}
    for number, name in enumerate(METERS):
        site.join(name)
        meters[name] = site.run(name, "simulated:3", "--house", f"house{number + 1}")

    def progress():
        before = site.store.rounds.counts().get("complete", 0)
        wait_for(lambda: site.store.rounds.counts().get("complete", 0) >= before + 2)

    progress()
    own = site.enter_context(closing(MeterStore(site.folder / "one")))
    labels, energy = own.examples.labels(), Ledger(own.db).lifetime().total
    meters["one"].kill()
    meters["one"].wait()
    site.run("one", "simulated:3", "--house", "house1")
    progress()
    assert own.examples.labels() == labels and Ledger(own.db).lifetime().total >= energy > 0

    [broker] = children(coordinator)
    os.kill(broker, signal.SIGKILL)
    progress()

    version, [broker] = site.store.registry.latest, children(coordinator)
    coordinator.kill()
    wait_for(lambda: not Path(f"/proc/{broker}/fd/0").exists())
    site.serve(*settings)
    progress()
    assert site.store.registry.latest > version
    assert [member.status for member in site.store.roster.members()] == ["enrolled"] * 3
    assert "in use by process" in cli("fedcoord", "serve", "--state", site.state, ok=False)


def test_mosquitto_with_tls_passwords_and_topic_rules(site):
    port = free_port()
    cli("fedcoord", "broker-config", "--state", site.state, "--port", port, "--bind", "127.0.0.1")
    site.enter_context(mosquitto(site.state / "mosquitto" / "mosquitto.conf", port))
    site.place = ("--broker", f"mqtts://localhost:{port}")
    site.serve(*TRIAL)
    invites = cli("fedcoord", "invite", "--state", site.state, "--count", 4, "--name", "flat").split()
    (site.folder / "invites").write_text("\n".join(invites[1:]))
    spy = Invite.parse(invites[0])
    address = broker_of(Membership(spy, b""))
    with Connection(address, ["#", topic(spy.fleet, "down", None)]) as connection:
        wait_for(lambda: connection.connected)
        site.start(
            "swarm", "fedcoord", "simulate", site.folder / "invites", "--source", "simulated:3", "--processes", 2
        )
        wait_for(lambda: site.store.registry.current("heads"))
        assert not any(connection.receive(0.05) for _ in range(3))
        cli("fedcoord", "revoke", "flat-1", "--state", site.state)
        wait_for(lambda: "refused the connection" in connection.problem)
    for path in filter(Path.is_file, site.state.rglob("*")):
        assert path.name == "lock" or not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    logs = site.log("fleet") + site.log("swarm")
    assert not any(secret in logs for secret in (spy.password, site.store.roster.password(COORDINATOR), invites[1]))


def test_the_embedded_broker_needs_credentials_beyond_loopback(site):
    with pytest.raises(Refusal, match="needs credentials"):
        EmbeddedBroker("0.0.0.0", 1).__enter__()
    port, roster = free_ports(1), site.store.roster
    own = invite(site.store, url=f"mqtt://127.0.0.1:{port}")
    up, others = topic(own.fleet, "up", own.meter), topic(own.fleet, "up", bytes(8))
    with (
        EmbeddedBroker("127.0.0.1", port, roster.broker_key),
        Connection(BrokerAddress("127.0.0.1", port)) as stranger,
        Connection(BrokerAddress("127.0.0.1", port, False, COORDINATOR, roster.password(COORDINATOR)), ["#"]) as hub,
        Connection(broker_of(Membership(own, b""))) as meter,
    ):
        wait_for(lambda: hub.connected and meter.connected)
        meter.publish(others, b"as another")
        meter.publish(up, b"as itself")
        assert wait_for(lambda: hub.receive(0.1)) == (up, b"as itself")
        assert not stranger.connections


def test_four_processes_train_fedtp_and_one_drops_out(site, data):
    settings = ("fedtp.rounds=99", "fedtp.steps=2", "fleet.start_meters=4", "fleet.grace_s=10")
    site.serve(*settings, "fleet.scoring=false")
    meters = []
    for house in ("refit-2", "ukdale-1", "ukdale-2", "ukdale-5"):
        with gzip.open(data / "power" / f"{house}.csv.gz", "rt") as file:
            rows = file.readlines(200_000)
        (site.folder / f"{house}.csv").write_text("".join(rows))
        site.join(house)
        meters.append(site.run(house, site.folder / f"{house}.csv", "--encoder", "raw"))

    def trained():
        return [(entry.called, entry.counted) for entry in site.store.rounds.recent(99) if "trunk" in entry.detail]

    wait_for(lambda: (4, 4) in trained(), 200)
    meters[0].kill()
    wait_for(lambda: (4, 3) in trained(), 200)
    assert "failed" not in site.store.rounds.counts()
    wait_for(lambda: installed(site, "ukdale-2")[0] > 2)
    cli("fedcoord", "models", "--state", site.state, "--export", site.folder / "fleet.model")
    words = ("--model", site.folder / "fleet.model", "--out", site.folder / "out")
    assert "fridge" in cli("edge-sdk", "states", site.folder / "ukdale-2.csv", *words)


def test_six_meters_teach_a_seventh_through_the_student(data):
    example = Path(__file__).parents[2] / "examples" / "mixed_fleet.py"
    done = subprocess.run([sys.executable, example, data / "switching"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(student)") >= 6 and int(done.stdout.split("named ")[-1][0]) >= 6


@pytest.mark.parametrize("method", ["fedprox", "fedcacp", "heterofl", "fedfd"])
def test_each_gradient_method_runs_in_serve_with_partial_participation(site, method):
    rules = ("fleet.participation=0.6", "fleet.start_meters=5", "fleet.scoring=false")
    site.serve(f'method="{method}"', f"{method}.rounds=3", *rules)
    (site.folder / "invites").write_text(cli("fedcoord", "invite", "--state", site.state, "--count", 5))
    site.start("swarm", "fedcoord", "simulate", site.folder / "invites", "--source", "simulated:1")
    wait_for(lambda: site.store.rounds.counts() == {"complete": 4})
    assert [entry.counted for entry in site.store.rounds.recent(9)] == [3, 3, 3, 5]  # All are in the census.
    assert site.store.registry.current(method).score > 0.1
