"""Both pages, in Chromium."""

import json
import re
import shutil
from contextlib import closing
from datetime import datetime
from urllib.error import HTTPError
from urllib.request import urlopen
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.processes import wait_for
from coordinator.service.dashboard import serve_dashboard
from coordinator.store.rounds import FAILED
from edge_sdk import Meter, MeterStore
from edge_sdk.app.household import open_household
from edge_sdk.app.page import serve_page
from edge_sdk.io.store.zone import keep_zone
from edge_sdk.io.web.messages import Reply, Route
from edge_sdk.io.web.server import serve
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.sensing.waveform import Reading
from tests.fleet_bench import Deployment, cli
from tests.home_bench import AWKWARD_NAMES, FRIDGE, KETTLE, NOON_S, Circuit, as_series, house, kwh, meter_on, series

pytestmark = pytest.mark.slow

expect.set_options(timeout=30_000)

LONG_AGO_S = datetime(2013, 5, 1).timestamp()
HOUR = 3600
DAY = ((2000, 3 * HOUR, 4 * HOUR), (500, 9 * HOUR, 11 * HOUR), (2000, 18 * HOUR, 19 * HOUR))


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=chromium)) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A phone that is far from the meter's time zone."""
    phone = {"viewport": {"width": 375, "height": 700}, "has_touch": True}
    with closing(browser.new_page(**phone, locale="en-GB", timezone_id="Pacific/Chatham")) as page:
        trouble = []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog))
        page.on("request", lambda r: r.url.startswith(("http://127.0.0.1", "data:")) or trouble.append(r.url))
        yield page
        assert not trouble and page.evaluate("document.documentElement.scrollWidth") <= 375


def replayed(*uses, days=1):
    meter = Meter(MeterStore())
    list(meter.replay_series(series(days * 86_400, *uses, period_s=60, start_s=LONG_AGO_S)))
    return meter


@pytest.fixture
def meter(page):
    """A day of watts from years ago, open in the browser."""
    with serve_page(meter := replayed(*DAY), "127.0.0.1:0") as url:
        page.goto(url)
        expect(page.locator("#legend")).to_contain_text("Everything else")
        yield meter


def booked(meter):
    return meter.ledger.lifetime().appliances


def save(page, name):
    """Type where the focus is, as a person does."""
    page.keyboard.type(name)
    page.keyboard.press("Enter")
    expect(page.locator("dialog[open]")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_an_event_is_labelled_with_a_click_and_any_name_stays_text(page):
    circuit = Circuit(20, (FRIDGE, 3, 99), (KETTLE, 8, 12))
    meter = meter_on(MeterStore(), circuit)
    list(meter.watch(circuit))
    with serve_page(meter, "127.0.0.1:0") as url:
        page.goto(url)
        expect(page.locator("#power")).to_contain_text("128")
        page.wait_for_function("() => document.querySelector('#events img').naturalWidth === 224")
        press(page, "Name it")
        expect(page.locator("#question")).to_contain_text("120 W")
        press(page, "Cancel")
        for name in AWKWARD_NAMES:
            page.locator("#events button").last.click()
            page.fill("#name", name)
            page.keyboard.press("Enter")
            expect(page.locator("#events")).to_contain_text(name)
            assert meter.history.entries([1])[0].appliance == name


def by_mouse(page, at):
    page.mouse.move(*at(8))
    page.mouse.down()
    page.mouse.move(*at(12), steps=3)
    page.mouse.up()


def by_finger(page, at):
    screen = page.context.new_cdp_session(page)
    for kind, hours in (("touchStart", [8]), ("touchMove", [10]), ("touchMove", [12]), ("touchEnd", [])):
        screen.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in map(at, hours)]}
        )


def by_keys(page, at):
    page.focus("#chart")
    for key in ("Home", *["PageDown"] * 4, *["Shift+PageDown"] * 2, "Enter"):
        page.keyboard.press(key)


def by_typing(page, at):
    press(page, "Type the times")
    page.fill("#from", "2013-05-01T08:00")
    page.fill("#to", "2013-05-01T12:00")
    page.focus("#name")


@pytest.mark.parametrize("select", [by_mouse, by_finger, by_keys, by_typing])
def test_an_interval_of_the_chart_is_labelled_on_the_meters_clock_and_undone(page, meter, select):
    before = booked(meter)
    page.locator("#chart").scroll_into_view_if_needed()
    box = page.locator("#chart .u-over").bounding_box()
    select(page, lambda hour: (box["x"] + box["width"] * hour / 24, box["y"] + 90))
    expect(page.locator("#question")).to_contain_text(re.compile("2013, (07:5|08:0).* (11:5|12:0)"))
    save(page, "Water boiler")
    expect(page.locator("#legend")).to_contain_text("Water boiler")
    assert booked(meter)["Water boiler"] == pytest.approx(kwh(500, 2 * HOUR), rel=0.05)
    expect(page.locator("#events li", has_text="Water boiler").last).to_contain_text("09:00")
    page.locator("#toast").get_by_text("Undo").click()
    expect(page.locator("main")).not_to_contain_text("Water boiler")
    assert booked(meter) == before


def test_rename_merge_and_forget(page, meter):
    meter.labels.event(1, "Ketle")
    meter.labels.event(3, "Iron")
    page.locator("#appliances").get_by_text("Ketle").click()
    page.keyboard.type("Everything else\n")
    expect(page.locator("dialog[open] [role=alert]")).to_contain_text("choose another name")
    page.fill("#new-name", "")
    save(page, "Kettle")
    expect(page.locator("main")).not_to_contain_text("Ketle")
    page.locator("#appliances").get_by_text("Iron").click()
    page.keyboard.type("kettle")
    press(page, "Merge")
    expect(page.locator("main")).not_to_contain_text("Iron")
    assert booked(meter) == {"Kettle": pytest.approx(5, rel=0.02)}
    page.locator("#appliances").get_by_text("Kettle").click()
    press(page, "Forget this appliance…")
    press(page, "Forget it")
    expect(page.locator("main")).not_to_contain_text("Kettle")
    assert "Kettle" not in booked(meter)
    for name in ("Kettle", "Iron"):
        page.locator("#renamings").get_by_label(f"Bring back {name}").tap()
        expect(page.locator("#appliances")).to_contain_text(name)


def test_every_event_every_unknown_group_and_every_day_can_be_reached(page):
    uses = [(round(100 * 1.45 ** (n % 11)), 5400 * n + 600, 5400 * n + 1800) for n in range(32)]
    for guess in list(booked(meter := replayed(*uses, days=2))):
        meter.labels.forget(guess)
    with serve_page(meter, "127.0.0.1:0") as url:
        page.goto(url)
        press(page, "Show all 11")
        expect(page.locator("#unknown li")).to_have_count(11)
        for count in (40, 64):
            press(page, "Show older events")
            expect(page.locator("#events li")).to_have_count(count)
        expect(page.locator("#older")).to_be_hidden()
        page.fill("#events-date", "2013-05-01")
        expect(page.locator("#events li").first).to_contain_text("1 May 2013, 23:00")
        page.click("#chart-back")
        expect(page.locator("#chart-date")).to_have_value("2013-05-01")
        page.click("#bars [value='2013-05-01']")
        expect(page.locator("#period h3")).to_contain_text("1 May 2013")
        press(page, "By month")
        expect(page.locator("#bars button")).to_have_count(1)


def test_the_bill_counts_import_and_export_at_their_prices(page):
    meter = replayed((-1100, 10 * HOUR, 14 * HOUR))
    with serve_page(meter, "127.0.0.1:0") as url:
        page.goto(url)
        expect(page.locator("#legend")).to_contain_text("Exported")
        press(page, "Set your price")
        page.fill("#currency", "€")
        page.fill("#export-per-kwh", "0.05")
        page.focus("#per-kwh")
        save(page, "0,40")
        for text in ("From the grid2.00 kWh", "Exported4.00 kWh", "€0.60 on the bill", "of which always on"):
            expect(page.locator("#today")).to_contain_text(text)


def test_the_page_asks_about_its_guesses_and_offers_to_correct_earlier_uses(page):
    meter = Meter(MeterStore())
    list(meter.replay_series(as_series(sum(house().values()), start_s=LONG_AGO_S)))
    with serve_page(meter, "127.0.0.1:0") as url:
        page.goto(url)
        expect(page.locator("#today")).to_contain_text("dishwasher (a guess)")
        expect(page.locator("#questions li").first).to_contain_text("dishwasher?")
        page.get_by_label("Yes, that was dishwasher").tap()
        expect(page.locator("main")).not_to_contain_text(re.compile(r"dishwasher(\?| \(a guess)"))
        meter.labels.interval(LONG_AGO_S + 3 * HOUR, LONG_AGO_S + 3 * HOUR + 180, "Toaster")
        page.locator("#events button", has_text="Toaster").first.click()
        save(page, "Urn")
        press(page, "Correct those too")
        expect(page.locator("main")).not_to_contain_text("Toaster")
    assert booked(meter)["Urn"] == pytest.approx(kwh(house()["kettle"].sum(), 10), rel=0.1)


def test_a_dropped_week_gives_appliances_and_the_cost_of_a_use_at_a_night_rate(page, tmp_path):
    """The clocks go back in this week. The dishwasher starts at 10:00, and after that at 09:00."""
    start = datetime(2024, 10, 23, tzinfo=ZoneInfo("Europe/Berlin"))
    watts = as_series(sum(house(7).values()), 60).aggregate_w.tolist()
    times = [datetime.fromtimestamp(start.timestamp() + 60 * n, start.tzinfo) for n in range(len(watts))]
    text = "time,power\n" + "".join(f"{t:%F %R},{w / 1000:.4f}\n" for t, w in zip(times, watts, strict=True))
    with open_household(tmp_path, create=True) as home, serve_page(home, "127.0.0.1:0") as url:
        keep_zone(home.store.db, "Europe/Berlin")
        page.goto(url)
        expect(page.locator("#file-limit")).to_be_in_viewport()
        make = (
            "text => { const files = new DataTransfer(); files.items.add(new File([text], 'week.csv')); return files }"
        )
        page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(make, text)})
        expect(page.locator("#file-notes")).to_contain_text("too little for a house in watts")
        page.select_option("#file-unit", "kW")
        press(page, "Read it again")
        expect(page.locator("#file-notes")).to_contain_text("That added")
        expect(page.locator("#today")).to_contain_text("dishwasher (a guess)")
        page.locator("#uses button", has_text="dishwasher").first.tap()
        save(page, "Dishes")
        press(page, "Set your price")
        page.fill("#per-kwh", "30")
        press(page, "Add a rate for some hours or days")
        page.locator("#rates").get_by_label("Until").fill("09:30")
        page.get_by_label("Price at those times").focus()
        save(page, "10")
        page.select_option("#uses-of", "Dishes")
        use = next(home.uses(0, 1e10, "Dishes"))
        first = int(use.start_s // 60)
        own_w, at = (
            home.estimates.with_runs(first, first + int(use.length_s // 60))[1]["Dishes"],
            first - int(start.timestamp() // 60),
        )
        cost = sum(
            w / 60_000 * (10 if (t.hour, t.minute) < (9, 30) else 30)
            for w, t in zip(own_w.tolist(), times[at:], strict=False)
        )
        expect(page.locator("#uses li").first).to_contain_text(re.compile(f"29 Oct 2024, 09:0.*kWh{cost:.2f}$"))
        expect(page.locator("#savings")).to_contain_text("Moving Dishes to the cheapest hours")
        assert home.ledger.lifetime().total == pytest.approx(sum(watts) / 60_000, rel=1e-4)
    assert not list(tmp_path.glob("dropped-*"))


def test_a_figure_is_current_or_shows_its_age(page):
    now_s = [NOON_S]
    meter = Meter(MeterStore(), MeterClock(lambda: now_s[0], lambda: now_s[0]))
    meter.store.db.set("service", {"power_only": True})
    list(meter.watch_watts([Reading(0.0, 1.0, 2150.0, 0.0, 0.0, 0.0, age_s=5.0)]))
    with serve_page(meter, "127.0.0.1:0") as url:
        page.goto(url)
        expect(page.locator("#power")).to_have_text("2,150 W")
        expect(page.locator("#mains")).to_be_empty()
        now_s[0] += 20
        expect(page.locator("#age")).to_have_text("read 25 s ago")
        now_s[0] += 640
        expect(page.locator("#power")).to_have_text("–")
        expect(page.locator("#mains")).to_contain_text("2,150 W, 11 min ago")
        expect(page.locator("#hints")).to_contain_text("broker")
        page.locator("#zone").scroll_into_view_if_needed()
    expect(page.locator("#lost")).to_be_in_viewport()
    expect(page.locator("#lost")).to_contain_text(re.compile(r"Check that edge-sdk run .* \d+ s old"))


def test_a_phone_without_the_token_gets_a_field_for_it(page):
    token = "sixteen-letters-or-more"
    with serve([Route("/", lambda _: Reply(b"inside", "text/html"))], "127.0.0.1:0", 0, token) as url:
        page.goto(url)
        page.get_by_label("Token").fill("wrong")
        press(page, "Open")
        expect(page.get_by_role("alert")).to_be_visible()
        page.get_by_label("Token").fill(f"{token} ")
        press(page, "Open")
        expect(page.locator("body")).to_have_text("inside")


def test_the_fleets_page_api_health_and_metrics(page, tmp_path):
    with Deployment(tmp_path) as site:
        cli("fedcoord", "invite", "--state", site.state, "--name", AWKWARD_NAMES[0])
        key = site.store.rounds.begin("ridge", 5, "")
        site.store.rounds.close(key, FAILED, 0, "2 of 5 meters sent <b>keys</b>", {})
        with serve_dashboard(site.state, "127.0.0.1:0") as url, pytest.raises(HTTPError, match="503"):
            urlopen(f"{url}health")
        site.serve(options=("--page", "127.0.0.1:0"))
        url = wait_for(lambda: json.loads(cli("fedcoord", "status", "--state", site.state, "--json"))["page"])
        page.goto(url)
        expect(page.locator("#meters")).to_contain_text(AWKWARD_NAMES[0])
        expect(page.locator("#rounds")).to_contain_text("2 of 5 meters sent <b>keys</b>")
        assert json.load(urlopen(f"{url}health")) == {"healthy": True}
        assert json.load(urlopen(f"{url}api/status"))["round_counts"] == {"failed": 1}
        assert 'fedcoord_rounds_total{outcome="failed"} 1.0\n' in urlopen(f"{url}metrics").read().decode()
