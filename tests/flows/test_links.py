"""Brokers that restart and lie, links that crawl, and a long run."""

import json
import random
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest

from benchmarks.processes import mosquitto, process_status, running, wait_for
from coordinator.service.broker.addresses import invite
from edge_sdk import FleetClient, Meter, MeterStore, Profile
from edge_sdk.fleet.joining import join
from edge_sdk.fleet.membership import Limits
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import Deployment, cli, plain_mosquitto

pytestmark = pytest.mark.slow


def republish(port, stop, heard):
    """Send old and garbled copies of everything, each under its own topic."""
    rng, ours = random.Random(0), set()
    with Connection(BrokerAddress("127.0.0.1", port), ["#"]) as connection:
        while not stop.is_set():
            if (message := connection.receive(0.1)) and message[1] not in ours:
                heard.append(message)
                name, frame = message
                at = rng.randrange(len(frame))
                garbled = frame[:at] + bytes([frame[at] ^ 255]) + frame[at + 1 : rng.choice([None, at + 1])]
                ours.update((frame, garbled))
                connection.publish(name, garbled)
                connection.publish(*rng.choice(heard))


@pytest.mark.user_fault("after the broker restarts, a client hears nothing")
def test_the_demo_is_unharmed_by_a_restart_and_a_republisher(tmp_path, data):
    words = ("demo", data / "plaid-features.csv", "--picture", tmp_path / "picture.png", "--json")
    assert "houses that took no part" in cli("fedcoord", *words, tmp_path / "calm.json")
    broker, stop, heard = plain_mosquitto(tmp_path, "max_packet_size 131072"), threading.Event(), []
    with ExitStack() as stack:
        first = stack.enter_context(mosquitto(*broker))
        threading.Thread(target=republish, args=(broker[1], stop, heard), daemon=True).start()
        stack.callback(stop.set)
        rough = (tmp_path / "rough.json", "--broker", f"mqtt://127.0.0.1:{broker[1]}")
        demo = stack.enter_context(running("fedcoord", *words, *rough))
        wait_for(lambda: sum(len(frame) > 50_000 for _, frame in heard) > 20)
        first.kill()
        first.wait()
        assert demo.poll() is None
        stack.enter_context(mosquitto(*broker))
        assert demo.wait(200) == 0
    calm, rough = (json.loads((tmp_path / f"{name}.json").read_text())["results"] for name in ("calm", "rough"))
    assert [(r["method"], r["accuracy"]) for r in calm] == [(r["method"], r["accuracy"]) for r in rough]
    assert calm[0]["accuracy"] > 0.75 and calm[1]["method"] == "local" and calm[1]["accuracy"] < 0.45


def throttle(listener, port, bytes_a_second, accepted):
    def carry(source, sink):
        with suppress(OSError), source, sink:
            while data := source.recv(8192):
                time.sleep(len(data) / bytes_a_second)
                sink.sendall(data)

    with suppress(OSError):
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            accepted.append(near)
            for pair in ((near, far), (far, near)):
                threading.Thread(target=carry, args=pair, daemon=True).start()


def learners(site, count):
    for number in range(count):
        site.join(f"meter{number}")
        with closing(MeterStore(site.folder / f"meter{number}")) as store:
            Meter(store).learn(observe(simulate_cycles(1, number)))
        yield site.folder / f"meter{number}"


@pytest.mark.user_fault("training or a large model outlasts the keepalive")
def test_a_large_file_and_slow_training_outlast_the_keepalive(tmp_path, monkeypatch):
    broker, accepted = plain_mosquitto(tmp_path), []
    monkeypatch.setattr("edge_sdk.fleet.broker.KEEPALIVE_S", 2)
    with mosquitto(*broker), Deployment(tmp_path) as site, socket.create_server(("127.0.0.1", 0)) as listener:
        site.place = ("--broker", f"mqtt://127.0.0.1:{broker[1]}")
        site.serve('method="fedkd"', "fedkd.rounds=1", "fleet.start_meters=3")
        threading.Thread(target=throttle, args=(listener, broker[1], 200_000, accepted), daemon=True).start()
        for folder in learners(site, 2):
            site.enter_context(FleetClient(folder, Profile("vi"), settle_s=0))
        slow = tmp_path / "slow"
        join(
            slow,
            invite(site.store, url=f"mqtt://127.0.0.1:{listener.getsockname()[1]}").text(),
            Limits(exact_sums=True),
        )
        store = site.enter_context(closing(MeterStore(slow)))
        Meter(store).learn(observe(simulate_cycles(1, 9)))
        meter = FleetClient(slow, Profile("vi"), settle_s=0)
        source, examples = meter.node._source, meter.node._source.examples
        source.examples = lambda classifier: time.sleep(5) or examples(classifier)
        with meter:
            wait_for(lambda: store.installed("model"))
        assert site.store.progress.get("fedkd").public.size > 1e6
        assert site.store.rounds.recent(1)[0].counted == 3 and len(accepted) == 2


def usage(pid):
    return np.array(
        [process_status(pid, "VmRSS"), process_status(pid, "Threads"), len(list(Path(f"/proc/{pid}/fd").iterdir()))]
    )


def test_500_rounds_leave_memory_threads_and_handles_flat(tmp_path):
    broker = plain_mosquitto(tmp_path, "set_tcp_nodelay true")
    with mosquitto(*broker), Deployment(tmp_path) as site:
        site.place = ("--broker", f"mqtt://127.0.0.1:{broker[1]}")
        settings = ("fedavg.rounds=520", "fedavg.epochs=1", "fleet.start_meters=3")
        processes = [site.serve('method="fedavg"', *settings, exact=False)]
        (tmp_path / "idle.csv").write_text("house,appliance,x\nh,,1\n")
        processes += [site.run(folder.name, tmp_path / "idle.csv") for folder in learners(site, 3)]
        marks = []
        for rounds in (150, 500):
            wait_for(lambda rounds=rounds: site.store.rounds.counts().get("complete", 0) >= rounds, 250)
            sizes = [
                sum(file.stat().st_size for file in (tmp_path / name).glob("*.db")) for name in ("fleet", "meter0")
            ]
            marks.append((np.array([usage(process.pid) for process in processes]), np.array(sizes)))
    growth = marks[1][0] - marks[0][0]
    assert (growth[:, 0] < 4000).all() and (growth[:, 1:] <= 0).all(), growth
    assert (marks[1][1] - marks[0][1] < 500_000).all()
