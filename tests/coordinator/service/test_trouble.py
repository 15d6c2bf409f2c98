"""Meters that die or refuse, as the overview, the metrics and the alert rules show them."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.faults import PROFILE
from benchmarks.homes import BRISK, WatchedLink
from coordinator.service.dashboard.metrics import metrics
from coordinator.service.overview import chosen
from coordinator.store.registry import Version
from coordinator.summing.secure_sum import UNMASKING
from edge_sdk.core.model import Model
from edge_sdk.protocol.beats import WILL, Beat
from edge_sdk.protocol.frames import NO_SESSION
from tests.fleet_bench import blobs, cli, small_fleet, watched

RULES = Path(__file__).parents[3] / "deploy" / "fedcoord-alerts.yml"


def linked(meters):
    fleet = small_fleet("ridge", {}, blobs(meters, 24), replace(BRISK, unmask_s=900), WatchedLink())
    for meter in fleet.meters:
        meter.node.link = b"link one"
    return fleet.simulated, fleet.meters


def send_will(fleet, meter, link=b"link one", key=None):
    will = Beat(meter.id, NO_SESSION, 0, WILL, link).seal(fleet.store.fleet, key or meter.membership.channel().beat_key)
    fleet.node.receive(will, fleet.link.now)


def kill(fleet, meters):
    for meter in meters:
        del fleet.meters[meter.id]
        fleet.link.offline.add(meter.id)
        send_will(fleet, meter)


def held_up_fleet():
    """Three of five meters die after uploading."""
    fleet, meters = linked(5)
    while not any(s.phase == UNMASKING for each in fleet.link.rounds.values() for s in each.sums.values()):
        fleet.link.step(fleet)
    kill(fleet, meters[:3])
    return fleet, meters


def refusing_fleet():
    """Two of three meters have enough examples to find a published model worse."""
    fleet, meters = linked(3)
    list(fleet.rounds())
    for meter in meters[:2]:
        meter.source.given = blobs(1, 60)[0]
    model = fleet.store.registry.model(fleet.store.registry.current("ridge"), PROFILE.group)
    worse = Model(model.header, model.arrays | {"head": np.roll(model.arrays["head"], 1, axis=1)})
    return fleet, fleet.store.registry.add(Version("ridge", {PROFILE.group: fleet.store.blobs.put(worse.pack())}))


def test_a_round_names_the_dead_meters_that_it_waits_for_as_soon_as_their_wills_arrive():
    fleet, meters = held_up_fleet()
    assert [meter["state"] for meter in watched(fleet)["meters"]] == ["offline"] * 3 + ["online"] * 2
    fleet.link.run(fleet, 10)
    [notice] = (found := watched(fleet))["held_up"]
    assert [meter.id.hex() in notice for meter in meters] == [True] * 3 + [False] * 2
    assert "has waited 10 s, and gives up within 15 min" in notice and "3 of 5 meters are offline" in found["outage"]


def test_only_the_true_will_of_the_present_connection_counts_and_only_once():
    fleet, [meter, other, _] = linked(3)
    list(fleet.rounds())

    def online_after(**will):
        send_will(fleet, meter, **will)
        return watched(fleet)["meters"][0]["online"]

    assert online_after(key=other.membership.channel().beat_key) and fleet.node.rejections["forged"] == 1
    assert not online_after()
    meter.node.link = b"link two"
    fleet.link.run(fleet, 1)
    assert online_after() and not online_after(link=b"link two")


def test_refusing_a_version_is_told_from_fetching_it():
    fleet, version = refusing_fleet()
    assert [(m["fetching"], m["refused"]) for m in watched(fleet)["meters"]] == [(version.number, None)] * 3
    fleet.link.run(fleet, 3)
    found = watched(fleet)
    assert [(m["fetching"], m["refused"]) for m in found["meters"]] == [(None, version.number)] * 2 + [(None, None)]
    assert found["warnings"][0].startswith(f"2 meters: refused version {version.number}")
    fleet.store.registry.add(Version("ridge", {PROFILE.group: fleet.store.registry.history()[1].models[PROFILE.group]}))
    fleet.link.run(fleet, 3)
    assert not watched(fleet)["warnings"]


def test_a_search_puts_the_nearest_name_first_and_looks_in_ids_only_for_long_words():
    rest = {"state": "online", "group": "", "problem": ""}
    meters = [{"id": f"77ab{n:012x}", "name": f"Flat {n}", **rest} for n in range(100, 0, -1)]
    found = [meter["name"] for meter in chosen(meters, "flat 7")]
    assert found[0] == "Flat 7" and len(found) == 19
    assert chosen(meters, meters[3]["id"].upper()) == [meters[3]]


def test_a_name_that_is_taken_is_refused_until_it_is_revoked_or_expires(tmp_path):
    def invite(*words, ok=True):
        return cli("fedcoord", "invite", "--state", tmp_path, "--broker", "mqtt://127.0.0.1:1", *words, ok=ok)

    invite("--name", "flat-2", "--hours", 1e-12)
    invite("--name", "flat-2")
    assert "has the name 'flat-2'" in invite("--name", "Flat", "--count", 3, ok=False)
    cli("fedcoord", "revoke", "flat-2", "--state", tmp_path)
    invite("--name", "Flat", "--count", 3)
    found = json.loads(cli("fedcoord", "meters", "--state", tmp_path, "--json"))
    assert [meter["state"] for meter in found] == ["expired", "revoked", "invited", "invited", "invited"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Debian's package prometheus")
def test_each_alert_fires_on_the_real_metrics_of_its_trouble_and_no_other_does(tmp_path):
    fleet, meters = linked(3)
    list(fleet.rounds())
    healthy = watched(fleet)
    kill(fleet, meters)
    refusing = refusing_fleet()[0]
    refusing.link.run(refusing, 3)
    cases = [
        (healthy, []),
        (watched(fleet), ["AllMetersOffline"]),
        (watched(held_up_fleet()[0]), ["MostMetersOffline", "RoundHeldUp"]),
        (watched(refusing), ["ModelRefused"]),
        (watched(fleet) | {"problem": "no broker"}, ["FleetNotServed"]),
        (watched(fleet) | {"problem": "this is a standby", "role": "standby"}, []),
        (None, ["FleetNotServed"]),
        (healthy | {"faults": {"ridge": "why"}}, ["TrainingFault"]),
        (healthy | {"stuck": {"group": "why"}}, ["GroupStuck"]),
        (healthy | {"held_back": ["ridge 2"]}, ["ModelHeldBack"]),
        (healthy | {"budget_left": {"median": 0.01}}, ["PrivacyBudgetLow"]),
    ]
    assert RULES.read_text().count("- alert:") == len({name for _, names in cases for name in names})
    tests = []
    for found, alerts in cases:
        lines = [line for line in metrics(found).decode().splitlines() if line[0] != "#"] if found else []
        samples = [*(line.rsplit(" ", 1) for line in lines), ('up{job="fedcoord"}', int(bool(found)))]
        series = [{"series": name, "values": f"{float(value):f}+0x70"} for name, value in samples]
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts]
        firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "65m"}
        tests.append(
            {"interval": "1m", "input_series": series, "promql_expr_test": [firing | {"exp_samples": expected}]}
        )
    (path := tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
