"""Everything that release 0.1.0 stored opens whole. `write_1.py` shows what is in `site.tar.xz`.

The files never change. A later format adds a folder beside `1`, and still opens these.
"""

import csv
import json
import shutil
import sqlite3
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.processes import mosquitto, running, wait_for
from coordinator.config.settings import read_settings
from coordinator.rounds.node import CoordinatorNode
from coordinator.service.broker.embedded import free_port
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from edge_sdk import FleetClient, Meter, MeterStore, Profile
from edge_sdk.fleet.membership import Membership
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.series import minute_pages
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.fedtp.model import read_model
from edge_sdk.protocol import messages
from edge_sdk.protocol.frames import Frame
from edge_sdk.protocol.invite import Invite
from firmware_bridge.capture.frames import FrameDecoder
from firmware_bridge.core.names import name_key
from tests.fleet_bench import cli, lines, plain_mosquitto
from tests.formats.bench import cut_to, move_broker, unpack
from tests.home_bench import FRIDGE, KETTLE, LAPTOP, VACUUM, Circuit

FROZEN = Path(__file__).with_name("1")
HOMES = ("waveform", "neighbour1", "neighbour2")
WORDING = ("hints", "summary", "waiting_for", "problem", "appliances", "source", "ready")
"""Parts of a status that are not stored, but worded or gathered anew. An offline meter is no longer ready."""


@pytest.fixture
def frozen(tmp_path):
    return Path(shutil.copytree(FROZEN, tmp_path / "frozen", ignore=shutil.ignore_patterns("*.xz")))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack(FROZEN / "site.tar.xz", tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def expected(unpacked):
    return json.loads((unpacked / "expected.json").read_text())


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def site(unpacked, tmp_path, port):
    """The working folder is a copy of the site, and local time is UTC, as when it was written."""
    folder = Path(shutil.copytree(unpacked, tmp_path / "site"))
    for meter in (*HOMES, "watts"):
        move_broker(folder / meter, port)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield folder
    time.tzset()


def parsed(command, text):
    """Return a command's output as plain values, with floats rounded past their last few bits."""
    if "--csv" in command:
        return list(csv.DictReader(text.splitlines()))
    documents = text.splitlines() if " label " in command else [text]
    return [json.loads(each, parse_float=lambda digits: float(f"{float(digits):.9g}")) for each in documents]


def stored(value):
    if isinstance(value, list):
        return [stored(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {key: stored(each) for key, each in value.items() if key not in WORDING or isinstance(each, dict)}


def logged_w(store):
    minutes = Meter(store).estimates.minutes
    span = minute_pages(store.db).span()
    plugs = {name_key(name): watts for name, watts in minutes.submeters.read(*span).items()}
    return {"total": minutes.read(*span)["summary"][:, 0], **plugs}


def hours(folder):
    return parsed("--csv", cli("edge-sdk", "energy", "--by", "hour", "--csv", "-", "--state", folder))


def lifetime(folder):
    return json.loads(cli("edge-sdk", "energy", "--json", "--state", folder))["lifetime"]


@pytest.mark.parametrize("folder", ["waveform", "watts", "fleet"])
def test_the_commands_print_what_the_release_printed(site, expected, folder):
    printed = {command: text for command, text in expected["printed"].items() if command.endswith(folder)}
    assert len(printed) >= 3
    for command, text in printed.items():
        old = [stored(each) for each in parsed(command, text)]
        new = parsed(command, cli(*command.split()))
        assert cut_to(old, new if old else []) == old, command  # A watts meter had no events, and may gain them.


def test_a_waveform_meter_goes_on_with_its_calibration_loads_and_names(site):
    before, kwh = hours("waveform"), lifetime("waveform")["appliances"]
    circuit = Circuit(16, (FRIDGE, 0, 99), (KETTLE, 0, 6), (LAPTOP, 10, 99))
    samples = np.frombuffer(circuit.pcm(), "<i2").reshape(-1, 2) * [1, -1]  # The calibration has a reversed clamp.
    Path("live.pcm").write_bytes(samples.astype("<i2").tobytes())
    words = ("--source", "pcm:live.pcm,rate=2000", "--page", "off", "--json")
    events = [line for line in lines(cli("edge-sdk", "run", "--state", "waveform", *words)) if "event" in line]

    assert [(event["event"], event["appliance"]) for event in events] == [(19, "Kettle"), (20, "Kühlschrank")]
    assert [event["delta_w"] for event in events] == pytest.approx([-2000, 60], rel=0.05)
    listed = {event["id"]: event for event in lines(cli("edge-sdk", "label", "--json", "--state", "waveform"))}
    assert listed[18]["ended_by"] == 19
    gained_j = {name: 3.6e6 * (now - kwh.get(name, 0)) for name, now in lifetime("waveform")["appliances"].items()}
    assert 2000 * 4 < gained_j["Kettle"] < 2000 * 7 and 120 * 4 < gained_j["Fridge"] < 120 * 17
    assert cut_to(before, hours("waveform")[: len(before)]) == before


def test_an_event_of_the_release_takes_a_label_and_its_hours_stay(site):
    before = hours("waveform")
    cli("edge-sdk", "label", 13, "Heater", "--state", "waveform")
    listed = lines(cli("edge-sdk", "label", "--json", "--state", "waveform"))
    assert [event["id"] for event in listed if event["appliance"] == "Heater"] == [13, 14]
    assert cut_to(before, hours("waveform")) == before


def test_home_assistant_keeps_its_entities_and_their_counters(site, expected, tmp_path):
    (configuration, home), node, heard = plain_mosquitto(tmp_path), expected["assistant_node"], {}
    kettle = "kettle_20cd4732"
    kwh = lifetime("waveform")["appliances"]["Kettle"]
    with mosquitto(configuration, home), Connection(BrokerAddress("127.0.0.1", home), ["#"]) as assistant:
        wait_for(lambda: assistant.connected)
        words = ("--source", "shelly:silent/status/em1:0", "--home-broker", f"mqtt://127.0.0.1:{home}", "--page", "off")
        with running("edge-sdk", "run", "--state", "waveform", *words, stderr=None):
            wait_for(lambda: heard.update(assistant.drain(0.1, 99)) or f"edge-sdk/{node}/{kettle}" in heard)
    config = json.loads(heard[f"homeassistant/sensor/{node}/{kettle}_energy/config"])
    assert config["unique_id"] == f"{node}_{kettle}_energy"
    assert json.loads(heard[config["state_topic"]])["energy"] == pytest.approx(kwh, abs=1e-5)


def test_running_a_released_meter_gives_it_small_pages_and_changes_no_row(site):
    def dump(db):
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
        return {name: db.execute(f"SELECT * FROM {name}") for (name,) in tables}

    with closing(MeterStore(site / "waveform")) as store:
        before = dump(store.db)
        with closing(MeterStore(site / "waveform")):
            store.db.repack()
        assert store.db.one("PRAGMA page_size") == 4096  # It was open elsewhere.
        store.db.repack()
        assert (store.db.one("PRAGMA page_size"), store.db.one("PRAGMA journal_mode")) == (512, "wal")
        assert dump(store.db) == before


def test_the_tokens_and_the_other_calibration_are_kept(site):
    with closing(MeterStore(site / "waveform")) as meter, closing(FleetStore(site / "fleet")) as fleet:
        assert meter.db.get("page_token") == fleet.db.get("page_token") == "token-of-release-0.1.0"
        assert meter.db.get("calibrations")["alsa:plughw:1,0,voltage=1,current=0"]["volts_full_scale"] == 372.5


def test_a_watts_meter_keeps_its_log_and_the_model_fitted_to_its_house(site, expected):
    day_w = np.loadtxt("next-day.csv", delimiter=",", skiprows=1)[:, 1]
    with closing(MeterStore(site / "watts")) as store:
        fitted, columns = Classifier.installed(store), logged_w(store)
        own, fleets = (fitted.learner.predict(day_w, personal)[::60] for personal in (fitted.personal, {}))
    np.testing.assert_allclose(own, expected["probabilities"]["fedtp"], atol=1e-4)
    assert not np.allclose(own, fleets, atol=1e-3)
    assert {name: np.nansum(watts) for name, watts in columns.items()} == pytest.approx(expected["logged_w"])


def test_a_watts_meter_goes_on_with_a_later_file_and_books_nothing_twice(site):
    before, kwh = hours("watts"), lifetime("watts")["total"]
    day_kwh = np.loadtxt("next-day.csv", delimiter=",", skiprows=1)[:, 1].sum() / 60_000
    for _ in range(2):
        cli("edge-sdk", "run", "--source", "next-day.csv", "--state", "watts", "--page", "off", "--once")
        assert lifetime("watts")["total"] - kwh == pytest.approx(day_kwh, rel=0.01)
    assert cut_to(before, hours("watts")[: len(before)]) == before


def test_each_methods_model_and_the_student_answer_as_they_did(site, expected):
    seen = [appliance.seen() for appliance in (KETTLE, FRIDGE, VACUUM)]
    with closing(FleetStore(site / "fleet")) as fleet, closing(MeterStore(site / "waveform")) as meter:
        versions = [version for version in fleet.registry.in_use() if version.track != "fedtp"]
        assert len(versions) == 9
        for version in versions:
            model = fleet.registry.model(version, *version.models)
            found = Classifier(model, fleet.blobs.get, meter.personal(model.header)).probabilities(seen)
            np.testing.assert_allclose(
                found, expected["probabilities"][version.track], atol=1e-4, err_msg=version.track
            )
        for slot, track in {"model": "ridge", "student": "student"}.items():
            found = Classifier.installed(meter, slot).probabilities(seen)
            np.testing.assert_allclose(found, expected["probabilities"][track], atol=1e-4)


def test_each_method_takes_up_its_track_where_it_stood(site):
    with closing(FleetStore(site / "fleet")) as store:
        assert store.settings == read_settings(site / "fleet.toml", {"method": "ridge"}, ())
        assert (store.settings.fleet.dropout, store.settings.tables["ridge"]["penalty"]) == (0.3, 0.01)
        tracks = store.progress.all()
        assert len(tracks) == 9
        for old in tracks:
            settings = replace(store.settings, method=old.method)
            model = CoordinatorNode(store, settings, Catalogue(store, settings), 0).schedulers[old.method].model
            assert (model.progress.epoch, model.progress.rounds) == (old.epoch, old.rounds), old.method
            assert all(model.working_model(group).arrays for group in old.groups)


def test_an_upgraded_fleet_ends_the_round_that_was_cut_short_and_honours_its_invite(site, port):
    def status():
        return json.loads(cli("fedcoord", "status", "--json", "--state", "fleet"))

    cut, latest = status()["rounds"][0], max(model["version"] for model in status()["models"])
    assert (cut["method"], cut["outcome"]) == ("ridge", "running")
    with ExitStack() as stack:
        words = ("--config", "fleet.toml", "--listen", f"127.0.0.1:{port}", "--page", "off")
        stack.enter_context(running("fedcoord", "serve", "--state", "fleet", *words, stderr=None))
        invite = replace(Invite.parse(Path("invite.txt").read_text()), broker=f"mqtt://127.0.0.1:{port}")
        cli("edge-sdk", "join", invite.text(), "--state", "newcomer", "--timeout", 120)
        for home in HOMES:
            stack.enter_context(FleetClient(site / home, Profile()))
        stores = [stack.enter_context(closing(MeterStore(site / home))) for home in HOMES]
        wait_for(lambda: all(store.installed("model")[0] > latest for store in stores))
    [ended] = [each for each in status()["rounds"] if each["number"] == cut["number"]]
    assert (ended["outcome"], ended["counted"]) == ("complete", 3)
    standings = {meter["name"]: meter["standing"] for meter in status()["meters"]}
    assert (standings["newcomer"], standings["watts3"]) == ("enrolled", "revoked")


def test_the_fleet_keeps_its_certificate_authority(site):
    with closing(sqlite3.connect(site / "fleet" / "fleet.db")) as db:
        [(packed,)] = db.execute("SELECT value FROM facts WHERE name = 'authority'")
    cli("fedcoord", "broker-config", "--state", "fleet", "--host", "127.0.0.1")
    authority = Invite.parse(cli("fedcoord", "invite", "--state", "fleet")).authority
    assert "CERTIFICATE" in authority and authority.encode() in packed


def test_serial_frames_of_the_released_firmware_are_read(unpacked):
    frames = FrameDecoder().feed((unpacked / "serial.frames").read_bytes())
    assert [frame.sequence for frame in frames] == [*range(0, 320, 64), *range(448, 768, 64)]
    assert {frame.sample_rate for frame in frames} == {8000}
    pairs = np.frombuffer(b"".join(frame.pairs for frame in frames), "<i2").reshape(-1, 2)
    np.testing.assert_array_equal(pairs, np.arange(640)[:, None] * [50, -25])


def test_json_results_keep_the_type_of_every_key_that_they_still_have(unpacked, tmp_path):
    def shape(value):
        if isinstance(value, dict):
            return {key: shape(each) for key, each in value.items()}
        return [shape(each) for each in value[:1]] if isinstance(value, list) else type(value).__name__

    words = ("--method", "ridge,local", "--split", "leave-house-out", "--folds", 2, "--no-cache", "--jobs", 1)
    cli("fedcoord", "experiment", "simulated:4", *words, "--json", tmp_path / "results.json")
    old, new = (json.loads((folder / "results.json").read_text()) for folder in (unpacked, tmp_path))
    assert new["format"] == 2 and [row["method"] for row in new["results"]] == ["ridge", "local"]
    for row in old["results"]:
        del row["p_values"], row["settings"]["delta"]
    assert cut_to(shape(old), shape(new)) == shape(old)


def test_the_power_model_that_the_release_shipped_still_finds_a_fridge(site):
    model = FROZEN / "starter.model"
    day_w = np.loadtxt("next-day.csv", delimiter=",", skiprows=1)[:, 1]
    on = read_model(model).estimate(day_w, {})[0][:, 0] > 0.5
    assert np.mean(on == (np.arange(1440) % 60 < 22)) > 0.9


def test_a_meter_of_format_1_opens_whole(frozen):
    store = MeterStore(frozen)
    meter = Meter(store)
    assert meter.history.appliances() == {"Kettle": 1, "Fridge": 1, "Kühlschrank": 1}
    assert [entry.appliance for entry in meter.history.recent(9)] == ["Kettle", "Kettle"]
    assert meter.ledger.lifetime().appliances["Kettle"] == pytest.approx(2000 * 5 / 3.6e6, rel=0.1)
    assert meter.recogniser.name(LAPTOP.seen()).appliance == "Kühlschrank"
    assert Classifier.installed(store).probabilities([KETTLE.seen(), FRIDGE.seen()]).argmax(1).tolist() == [0, 1]
    assert Membership.load(store).invite == Invite.parse((frozen / "invite.txt").read_text())
    assert store.db.one("SELECT count(*) FROM sent") == 2 and np.nansum(logged_w(store)["total"]) == 600


def test_a_fleet_of_format_1_opens_whole_and_reads_a_frame_of_version_1(frozen):
    store = FleetStore(frozen)
    assert [member.status for member in store.roster.members()] == ["enrolled"] * 3
    assert (store.vocabulary, store.rounds.counts()) == (("Kettle", "Fridge"), {"complete": 2})
    node = CoordinatorNode(store, store.settings, Catalogue(store, store.settings), 0)
    assert node.schedulers["ridge"].model.working_model("harmonics:kernel").arrays["known"].all()
    frame = Frame.parse((frozen / "open.frame").read_bytes(), store.fleet)
    assert node.sessions._peer(frame.meter).channel.open(frame) == messages.Open(b"nonce")
    assert "without round 2" in cli("fedcoord", "rollback", "--drop-round", 2, "--state", frozen)


def test_a_feature_map_of_format_1_computes_what_it_did(frozen):
    features = Classifier.installed(MeterStore(frozen)).feature_map([KETTLE.seen(), LAPTOP.seen()])
    np.testing.assert_allclose(features, np.load(frozen / "features.npy"), atol=1e-5)


def test_a_power_model_of_format_1_runs(frozen):
    chance = read_model(frozen / "power.model").estimate(np.full(200, 100.0), {})[0]
    assert chance.shape == (200, 3) and np.isfinite(chance).all()
