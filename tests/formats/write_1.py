"""How `1/site.tar.xz` was written: a small fleet and its meters, all simulated, stored by release 0.1.0.

    mkdir RELEASE && git archive 1ed3d11 | tar -x -C RELEASE
    TZ=UTC PYTHONPATH=RELEASE python tests/formats/write_1.py site
    tar -cJf site.tar.xz -C site .

It imports that release's modules, so it does not run on today's code. Keys are random, so a second run gives other
bytes. The committed files never change.
"""

import json
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import msgpack
import numpy as np
from click.testing import CliRunner
from coordinator.broker import addresses
from coordinator.catalogue import Catalogue
from coordinator.distill.student import distill
from coordinator.overview import note_live
from coordinator.reference import Reference
from coordinator.settings import read_settings
from coordinator.simulation.fleet import SimulatedFleet
from coordinator.simulation.links import MemoryLink
from edge_sdk.classifier import Classifier
from edge_sdk.home.assistant import Assistant
from edge_sdk.home.clock import Clock
from edge_sdk.home.household import Household
from edge_sdk.observation import Labelled
from edge_sdk.power.log import LoggedExamples, PowerLog
from edge_sdk.power.tracker import fit_to_house, model_in_use
from edge_sdk.sources import keep_calibration

import coordinator.cli
import edge_sdk.cli
from coordinator.store import FleetStore
from edge_sdk import Meter, MeterStore, Profile
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.protocol import frames, messages
from firmware_bridge.capture import Calibration
from firmware_bridge.capture.spec import Spec
from tests.home_bench import FRIDGE, HEATER, KETTLE, LAPTOP, VACUUM, Appliance, Circuit

RELEASE = Path(edge_sdk.cli.__file__).parents[2]
START_S = datetime(2026, 1, 30, 22, 59, 50, tzinfo=timezone.utc).timestamp()
KNOWN = {"Kettle": KETTLE, "Fridge": FRIDGE, "Vacuum": VACUUM}
HOMES = ("waveform", "neighbour1", "neighbour2")
GRADIENT_METHODS = ("fedavg", "fedprox", "heterofl", "fedfd", "fedmd", "fedcacp", "fedkd")
SETTINGS = """\
format = 1
methods = { vi = "fedkd", mtf = "fedkd", power = "fedtp" }
vocabulary = ["Kettle", "Fridge", "Vacuum"]
seed = 3

[fleet]
min_meters = 3
dropout = 0.3
gather_s = 1
rest_s = 0
heartbeat_s = 5

[encoders]
side = 64

[distill]
every_s = inf
samples = 60
epochs = 30

[ridge]
min_examples = 1
penalty = 0.01

[fedtp]
appliances = ["fridge", "dishwasher"]
rules = { dishwasher = { min_on_s = 600, columns = ["Spülmaschine"] } }
rounds = 2
steps = 2
personal_steps = 20
window = 128
channels = 2
start_from = "nothing"
""" + "".join(f"\n[{method}]\nrounds = 2\nepochs = 2\n" for method in GRADIENT_METHODS)


def cli(program, *words):
    main = {"fedcoord": coordinator.cli.main, "edge-sdk": edge_sdk.cli.main}[program]
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def live_on(store, start_s, circuit):
    meter = Meter(store, Clock(lambda: start_s + circuit.played_s, lambda: circuit.played_s))
    return meter, list(meter.watch(circuit))


def write_waveform_meter():
    """Four days across the turn of a month. It stops while the kettle and the fridge are on."""
    store = MeterStore(Path("waveform"))
    taught = {"Kettle": KETTLE, "Fridge": FRIDGE, "Kühlschrank": LAPTOP}
    meter, seen = live_on(
        store, START_S, Circuit(26, *((a, 2 + 8 * n, 6 + 8 * n) for n, a in enumerate(taught.values())))
    )
    for name, rise in zip(taught, seen[::2], strict=True):
        meter.history.label(rise.entry.id, name)
    meter, seen = live_on(store, START_S + 86_400, Circuit(26, (KETTLE, 2, 14), (VACUUM, 17, 22)))
    meter.history.label(seen[2].entry.id, "Vacuum", "plug")
    live_on(store, START_S + 37 * 3600, Circuit(26, (LAPTOP, 2, 8), (HEATER, 11, 16), (Appliance(-400), 19, 23)))
    live_on(store, START_S + 57 * 3600, Circuit(16, (FRIDGE, 2, 99), (KETTLE, 8, 99)))
    keep_calibration(store, Spec.parse("pcm:live.pcm"), Calibration(400.0, -30.0, 0.001, -0.002, 1e-5))
    keep_calibration(store, Spec.parse("alsa:plughw:1,0,voltage=1,current=0"), Calibration(372.5, 21.4))
    store.db.set("service", {"source": "pcm:live.pcm,rate=2000", "power_only": False})
    store.db.set("page_token", "token-of-release-0.1.0")
    Assistant(Household(store))
    store.close()


def write_watts_meter(folder, seed):
    """Three days of minutes, with an outage, from a house that has two submeters."""
    rng, minute = np.random.default_rng(seed), np.arange(3 * 1440)
    fridge = 90.0 * (minute % 60 < 22)
    dishwasher = np.interp(
        minute % 1440, [1199, 1200, 1215, 1216, 1250, 1251, 1265, 1266], [0, 2e3, 2e3, 90, 90, 2e3, 2e3, 0]
    )
    total = 60 + fridge + dishwasher + rng.normal(0, 3, len(minute))
    rows = np.column_stack([START_S + 10 + 60 * minute, total, fridge, dishwasher])[(minute < 2000) | (minute > 2100)]
    with TemporaryDirectory() as scratch:
        np.savetxt(
            file := Path(scratch, "house.csv"),
            rows,
            "%.0f",
            ",",
            header="time,aggregate,fridge,dishwasher",
            comments="",
        )
        with chdir(scratch):
            cli("edge-sdk", "run", "--source", file.name, "--state", folder, "--page", "off", "--encoder", "raw")


class SmallCatalogue(Catalogue):
    """32 kernel features in place of 512, whose Gram matrix would take megabytes."""

    def entry(self, profile):
        entry, encoder = super().entry(profile)
        if profile.encoder == "kernel":
            features = replace(entry.features, parameters=entry.features.parameters | {"features": 32})
            entry = replace(entry, features=features, shape=(32,))
        return entry, encoder


def give_examples(stores, scale):
    for number, store in enumerate(stores):
        for name, appliance in KNOWN.items():
            store.examples.add(appliance.seen(scale + number / 100), name)


def write_fleet(scratch):
    """Run each method in turn, distil, and stop while the last sum of `ridge` is being unmasked."""
    Path("fleet.toml").write_text(SETTINGS)
    store, settings = FleetStore(Path("fleet")), read_settings(Path("fleet.toml"), {}, ())
    store.adopt(settings)
    addresses.use_embedded(store, "127.0.0.1:18830")
    public = [appliance.seen(scale) for appliance in KNOWN.values() for scale in (0.9, 1.1)]
    reference = Reference(public, [Labelled(a.seen(1.05), name) for name, a in KNOWN.items()], True)
    fleet = SimulatedFleet(settings, lambda store: SmallCatalogue(store, settings, reference), MemoryLink(), store)

    def add(folder, profile, source):
        meter = fleet.add(profile, own := MeterStore(folder), source(own))
        meter.membership = replace(
            meter.membership, invite=replace(meter.membership.invite, broker="mqtt://127.0.0.1:18830")
        )
        meter.membership.save(own)
        store.db.execute("UPDATE meters SET name = ? WHERE id = ?", folder.name, meter.id)
        return meter

    for seed, folder in enumerate((Path("watts").resolve(), scratch / "watts2", scratch / "watts3")):
        write_watts_meter(folder, seed)
        add(folder, Profile("power", "raw"), lambda own: LoggedExamples(PowerLog(own.db)))
    assert (ended := list(fleet.rounds())) and {entry.outcome for entry in ended} == {"complete"}
    watts, _, stolen = fleet.meters.values()
    fit_to_house(watts.store, model_in_use(watts.store, "raw"))
    watts.store.db.set("power/fitted", [watts.store.installed("model")[0], PowerLog(watts.store.db).revision])

    homes = [add(Path(name), Profile(), StoredExamples) for name in HOMES]
    stores, answers = [home.store for home in homes], {}
    give_examples(stores, 1.0)
    for method in (*GRADIENT_METHODS, "ridge"):
        fleet.settings = replace(settings, method=method)
        fleet.restart()
        for home in homes:
            home.restart()
        assert {entry.outcome for entry in fleet.rounds()} == {"complete"}, method
        classifier = Classifier.installed(stores[0])
        assert classifier.header.method == method
        answers[method] = classifier.probabilities([each.seen() for each in KNOWN.values()]).tolist()
    distill(store, fleet.catalogue)
    list(fleet.rounds())
    answers["student"] = (
        Classifier.installed(stores[0], "student").probabilities([e.seen() for e in KNOWN.values()]).tolist()
    )

    give_examples(stores, 1.1)
    while not store.db.one("SELECT count(*) FROM spending WHERE journal IS NOT NULL"):
        fleet.link.step(fleet)
    note_live(store, fleet.node, SimpleNamespace(problem="", dropped=0), fleet.link.now)
    store.roster.revoke(stolen.id.hex())
    Path("invite.txt").write_text(addresses.invite(store, "newcomer", 100 * 365 * 86_400).text())
    store.db.set("page_token", "token-of-release-0.1.0")
    for meter in fleet.meters.values():
        meter.store.db.set(
            "fleet_link",
            {"connected": True, "waiting_for": "", "vocabulary": list(meter.node.standing.header.vocabulary)},
        )
        meter.store.close()
    store.close()
    cli("fedcoord", "broker-config", "--state", "fleet", "--out", scratch / "mosquitto", "--host", "127.0.0.1")
    with closing(FleetStore(Path("fleet"))) as store:
        addresses.BrokerRecord("mqtt://127.0.0.1:18830", 18830).save(store)
    return answers


def record_messages():
    """Keep the longest small message of each kind that either end seals."""
    kept = {}

    def encode(message):
        data, kind = messages.encode(message), type(message).__name__
        if len(kept.get(kind, b"")) < len(data) < 4000:
            kept[kind] = data
        return data

    frames.encode = encode
    encode(messages.Join(b"s" * 16, b"k" * 64))
    encode(messages.Joined("the invite has expired"))
    encode(messages.Knock(b"b" * 8))
    encode(messages.Decline(b"r" * 16, "counts", messages.NOTHING_TO_GIVE))
    return kept


def write_serial_frames(scratch):
    """Feed the C encoder a ramp, with one overrun."""
    program, source = scratch / "board", RELEASE / "firmware_bridge" / "c"
    board = Path(__file__).parents[1] / "firmware_bridge" / "capture_parts" / "board.c"
    subprocess.run(["cc", f"-I{source}", board, source / "edge_frame.c", "-o", program], check=True)
    ramp = np.column_stack([np.arange(640) * 50, np.arange(640) * -25]).astype("<i2").tobytes()
    Path("serial.frames").write_bytes(subprocess.check_output([program, "8000000", "320", "128"], input=ramp))


def printed():
    """Return what the release's commands say of each folder."""
    energy = [f"energy --by {by} {form}" for by in ("hour", "day", "month") for form in ("--csv -", "--json")]
    meter = [*energy, "status --json", "label --json --last 99"]
    asked = [f"edge-sdk {words} --state {name}" for name in ("waveform", "watts") for words in meter]
    asked += [f"fedcoord {name} --json --state fleet" for name in ("status", "meters", "models")]
    return {line: cli(*line.split()) for line in asked}


def compact(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("VACUUM")
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        print(file, {name: db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables})


def main(folder):
    folder.mkdir(parents=True)
    with TemporaryDirectory() as scratch, chdir(folder):
        wire = record_messages()
        write_waveform_meter()
        answers = write_fleet(Path(scratch))
        assert wire.keys() == messages.Message.kinds.keys() - {"SumMessage"}, wire.keys()
        Path("messages.msgpack").write_bytes(msgpack.packb(wire))
        write_serial_frames(Path(scratch))
        day_w = write_day()
        words = ("--method", "ridge,local", "--split", "leave-house-out", "--folds", 2, "--no-cache", "--jobs", 1)
        cli("fedcoord", "experiment", "simulated:4", *words, "--json", "results.json")
        expected = {"printed": printed(), "probabilities": answers}
        with closing(MeterStore(Path("watts"))) as store:
            fitted, log = Classifier.installed(store), PowerLog(store.db).series()
            answers["fedtp"] = fitted.learner.predict(day_w, fitted.personal)[::60].tolist()
            columns = {"total": log.aggregate_w, **log.appliances_w}
            expected["logged_w"] = {name: float(np.nansum(watts)) for name, watts in columns.items()}
        with closing(MeterStore(Path("waveform"))) as store:
            expected["assistant_node"] = store.db.get("assistant_node")
        Path("expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")
        for file in Path().glob("*/*.db"):
            compact(file)
        for file in Path().glob("*/lock"):
            file.unlink()


def write_day():
    """A fourth day of the watts meter's house, total only."""
    minute = np.arange(1440)
    total = 60 + 90.0 * (minute % 60 < 22) + 2000 * (abs(minute - 600) < 15)
    rows = np.column_stack([START_S + 10 + 60 * (3 * 1440 + minute), total])
    np.savetxt("next-day.csv", rows, "%.0f", ",", header="time,aggregate", comments="")
    return total.round()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
