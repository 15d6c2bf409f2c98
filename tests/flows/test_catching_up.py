"""A replay is over in moments, so a joined meter fetches the fleet's models before it starts one."""

import threading
import time
from contextlib import closing

import pytest

from benchmarks.processes import wait_for
from edge_sdk import MeterStore
from edge_sdk.app.service import MeterService
from edge_sdk.io.store.blobs import Blobs
from edge_sdk.methods.classifier import Classifier
from tests.fleet_bench import cli

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def slow_disk(monkeypatch):
    append = Blobs.append
    monkeypatch.setattr(Blobs, "append", lambda *arguments: time.sleep(0.3) or append(*arguments))


def replay(site, source, house=""):
    events = []
    MeterService(site.folder / "newcomer", str(source), house=house, no_labels=True, once=True, page="off").run(
        events.append, threading.Event()
    )
    return events


def test_the_first_event_is_named_by_the_fleets_model(site):
    site.serve("heads.rounds=2", "fleet.start_meters=3")
    (site.folder / "invites").write_text(cli("fedcoord", "invite", "--state", site.state, "--count", 3))
    site.start("swarm", "fedcoord", "simulate", site.folder / "invites", "--source", "simulated:3")
    wait_for(lambda: site.store.registry.current("heads"))
    site.join("newcomer")
    assert replay(site, "simulated:3", "house1")[0]["by"] == "model"


def test_a_meter_of_watts_takes_part_in_a_fedtp_fleet_and_fetches_its_model(site):
    kettle_w = [2000 * (minute % 40 < 4) for minute in range(2000)]
    rows = (f"{1_700_000_040 + 60 * minute},{100 + watts},{watts}" for minute, watts in enumerate(kettle_w))
    (house := site.folder / "house.csv").write_text("\n".join(["time,aggregate,kettle", *rows]))
    site.serve('fedtp.appliances=["kettle"]', "fedtp.rounds=10", "fleet.start_meters=3")
    for name in ("one", "two", "three"):
        site.join(name)
        site.run(name, house)
    wait_for(lambda: (kept := site.store.progress.get("fedtp")) and kept.rounds == 10 and not kept.candidate)
    site.join("newcomer")
    replay(site, house)
    with closing(MeterStore(site.folder / "newcomer")) as store:
        assert Classifier.installed(store).learner.method.appliances == ("kettle",)


def test_a_replay_goes_on_with_a_warning_when_the_coordinator_is_down(site, monkeypatch, caplog):
    monkeypatch.setattr("edge_sdk.fleet.client._ANSWER_S", 1.0)
    coordinator = site.serve()
    site.join("newcomer")
    coordinator.terminate()
    coordinator.wait()
    assert replay(site, "simulated:3", "house1")
    assert "going on without the fleet's newest models: the coordinator has not answered" in caplog.text
