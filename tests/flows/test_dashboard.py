"""The fleet's page, API, metrics and commands, as an operator meets them."""

import json
import shlex
import time
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from benchmarks.processes import mosquitto, wait_for
from coordinator.config.settings import FleetSettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.service.broker.embedded import free_port
from coordinator.service.dashboard import serve_dashboard
from coordinator.service.live import note_live
from coordinator.service.overview import overview
from coordinator.store import FleetStore
from coordinator.store.registry import SHIPPED_SCORES, Version
from coordinator.training.catalogue import Catalogue
from edge_sdk import MeterStore
from edge_sdk.core.profile import Profile
from edge_sdk.fleet.client import FleetClient
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.database import sole_use
from tests.fleet_bench import cli
from tests.flows.test_pages import browser, page  # noqa: F401

pytestmark = pytest.mark.slow


def connected():
    connection = Connection(BrokerAddress("127.0.0.1", 1))
    connection.problem = ""
    return connection


@pytest.fixture
def fleet(site):
    """200 invites, and four meters: one online, one that cannot be served, one offline and one revoked."""
    settings, link = FleetSettings(), MemoryLink()
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings), link, site.store)
    for encoder in ("", "absent", "", ""):
        fleet.add(Profile("harmonics", encoder), store := MeterStore(), StoredExamples(store))
    with site.store.db.transaction():
        for number in range(200):
            site.store.roster.invite(f"flat-{number + 1}", 600)
    while link.now < 3:
        link.step(fleet)
    *_, offline, revoked = fleet.meters
    del fleet.meters[offline], fleet.meters[revoked]
    site.store.roster.revoke(revoked.hex())
    while link.now < 80:
        link.step(fleet)
    note_live(site.store, fleet.node, connected(), link.now)
    with sole_use(site.state):
        yield fleet


def test_the_command_api_and_metrics_agree_on_each_meters_state(site, fleet):
    states = ["online", "unserved", "offline", "revoked"]
    lines = cli("fedcoord", "meters", "--state", site.state).splitlines()[1:5]
    assert [line.split()[1] for line in lines] == states and "none yet" in lines[0] and "cannot serve" in lines[1]
    found = cli("fedcoord", "meters", "--state", site.state, "--json", "--find", "FLAT-1 invited", "--sort=-name")
    assert [meter["name"] for meter in json.loads(found)][-3:] == ["flat-11", "flat-10", "flat-1"]
    assert "sort by one of" in cli("fedcoord", "meters", "--state", site.state, "--sort", "colour", ok=False)
    with serve_dashboard(site.state, "127.0.0.1:0") as url:
        status = json.load(urlopen(f"{url}api/status?sort=state&limit=3"))
        text = urlopen(f"{url}metrics").read().decode()
        with pytest.raises(HTTPError, match="400"):
            urlopen(f"{url}api/status?limit=-1")
    assert [meter["state"] for meter in status["meters"]] == ["unserved", "offline", "online"]
    assert status["meters_found"] == 204 and not status["stuck"] and "cannot serve" in status["warnings"][0]
    assert all(f'fedcoord_meter_states{{state="{state}"}} 1.0' in text for state in states)
    assert time.time() - 600 < status["since_s"] <= status["meters"][1]["seen_s"] + 1


def test_the_page_searches_sorts_charts_and_keeps_a_selection(site, fleet, page):  # noqa: F811
    for hours, score in ((30, 0.6), (20, 0.7), (10, 0.3), (0, 0.8)):
        scores = {"score": 0.9, "home_score": score, "homes": 5, "published": score > 0.5}
        site.store.registry.add(Version("ridge", {}, at_s=time.time() - 3600 * hours, note="round 7", **scores))
    with serve_dashboard(site.state, "127.0.0.1:0") as url:
        page.goto(url)
        rows = page.locator("#meters tbody tr")
        expect(rows).to_have_count(204)
        points = page.locator("#charts g.home_score circle")
        assert [round(float(point.get_attribute("cy")[:-1])) for point in points.all()] == [40, 30, 70, 20]
        expect(page.locator("#charts g.home_score circle.held")).to_have_count(1)
        page.locator("#sort").select_option("state")
        expect(rows.first).to_contain_text("cannot serve")
        page.locator("#find").fill("flat-19")
        expect(rows).to_have_count(11)
        page.evaluate("getSelection().selectAllChildren(document.querySelector('#meters td'))")
        site.store.roster.revoke("flat-195")
        expect(rows.last).to_contain_text("revoked")
        assert page.evaluate("getSelection().toString()") == "flat-19"
        page.reload()
        expect(rows).to_have_count(11)
        expect(page.locator("#sort")).to_have_value("state")


def test_the_page_shows_gain_budget_and_outage_and_a_long_name_hides_no_model(site, fleet, page):  # noqa: F811
    site.store.roster.invite("W" * 64, 600)
    site.store.registry.add(Version("heads", {}, score=0.8))
    site.store.db.set(SHIPPED_SCORES, {"heads": 0.68})
    with serve_dashboard(site.state, "127.0.0.1:0") as url:
        page.set_viewport_size({"width": 900, "height": 900})
        page.goto(url)
        expect(page.locator("#figures .figure")).to_contain_text(["+12 points", "100%"])
        column = page.locator("#meters th", has_text="Model").bounding_box()
        assert column["x"] + column["width"] < 900
        page.set_viewport_size({"width": 375, "height": 900})
        note_live(site.store, fleet.node, connected(), fleet.link.now + 100)
        expect(page.locator("#notices .bad")).to_contain_text("no meter is online, of 3")


def test_the_empty_pages_advice_invites_to_this_fleet(tmp_path, page):  # noqa: F811
    with closing(FleetStore(state := tmp_path / "my fleet")) as store, serve_dashboard(state, "127.0.0.1:0") as url:
        page.goto(url)
        expect(advice := page.locator("#meters code")).to_contain_text(["invite", "edge-sdk join", "fedcoord simulate"])
        cli(*shlex.split(advice.first.inner_text()), "--broker", "mqtt://127.0.0.1:1")
        assert len(store.roster.members()) == 1


def test_behind_mosquitto_with_tls_and_on_another_address_it_needs_its_token(site, tmp_path):
    port, page_port = free_port(), free_port()
    cli("fedcoord", "broker-config", "--state", site.state, "--port", port, "--bind", "127.0.0.1")
    site.enter_context(mosquitto(site.state / "mosquitto" / "mosquitto.conf", port))
    site.place = ("--broker", f"mqtts://localhost:{port}")
    first = site.serve(options=("--page", f"0.0.0.0:{page_port}"))
    token = wait_for(lambda: json.loads(cli("fedcoord", "status", "--state", site.state, "--json"))["page"])
    token = token.partition("token=")[2]

    def get(path, token=token):
        return urlopen(Request(f"http://127.0.0.1:{page_port}/{path}", headers={"Authorization": f"Bearer {token}"}))

    for path in ("", "fleet.js", "api/status", "metrics"):
        for wrong in ("", token[:-1]):
            with pytest.raises(HTTPError, match="401"):
                get(path, wrong)
        assert get(path).status == 200
    assert json.load(get("health", "")) == {"healthy": True} and token not in site.log("fleet")
    cli("edge-sdk", "join", cli("fedcoord", "invite", "--state", site.state).strip(), "--state", tmp_path / "home")
    with FleetClient(tmp_path / "home", Profile()):
        wait_for(lambda: b"fedcoord_meters_online 1.0" in get("metrics").read())
        assert json.load(get("api/status"))["broker"].startswith("mqtts://")

        cli("fedcoord", "backup", tmp_path / "copy", "--state", site.state)
        second = site.start("copy", "fedcoord", "serve", "--state", tmp_path / "copy", *site.place, "--page", "off")
        assert second.wait(120) and "another coordinator has been serving this fleet" in site.log("copy")
        assert "Traceback" not in site.log("copy") and "told to stand down" in site.log("fleet")
        assert first.poll() is None and json.load(get("health")) == {"healthy": True}
    wait_for(lambda: b"fedcoord_meters_online 0.0" in get("metrics").read(), 30)  # Silence would take 75 s.


def test_a_meter_that_is_killed_shows_as_offline_by_its_will(site):
    site.serve()
    site.join("home")
    meter = site.run("home", "simulated")
    wait_for(lambda: overview(site.store)["meter_counts"]["online"])
    meter.kill()
    assert "no meter is online" in wait_for(lambda: overview(site.store)["outage"], 30)
