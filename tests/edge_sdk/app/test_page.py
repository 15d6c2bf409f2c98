"""The routes of the meter's page, as a script uses them."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from edge_sdk import Meter, MeterStore
from edge_sdk.app.household import open_household
from edge_sdk.app.page import serve_page
from edge_sdk.app.status import page_url
from tests.home_bench import NOON_S, kwh, series

DAY = ((2000, 600, 900), (500, 1500, 2100), (2000, 3450, 3750))


def call(url, body=None):
    request = Request(url, None if body is None else json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        return json.load(urlopen(request))
    except HTTPError as error:
        return {"status": error.code} | json.load(error)


@pytest.fixture
def meter(tmp_path):
    meter = Meter(MeterStore(tmp_path))
    for day in range(2):
        list(meter.replay_series(series(7200, *DAY, start_s=NOON_S + 86_400 * day)))
    return meter


@pytest.fixture
def url(meter):
    with serve_page(meter, "127.0.0.1:0") as url:
        assert page_url(meter.store) == url
        yield url


def test_a_label_shows_in_the_chart_and_the_energy_which_both_add_up(url):
    assert call(f"{url}api/label", {"event": 1, "appliance": "Kettle"})["named"] == 8
    chart = call(f"{url}api/chart?from={NOON_S - 600}&to={NOON_S + 7200}")
    assert chart["consumed_w"][:10] == [None] * 10 and chart["consumed_w"][10] == 100
    drawn = kwh(sum(filter(None, chart["appliances_w"]["Kettle"])), chart["step_s"])
    assert drawn == pytest.approx(kwh(2000, 600), rel=0.03)
    both = call(f"{url}api/energy?by=hour")
    assert both["whole"]["total"] == pytest.approx(sum(usage["total"] for usage in both["periods"].values()))
    first = call(f"{url}api/energy?by=hour&to={NOON_S + 43_200}")["whole"]
    assert 2 * first["appliances"]["Kettle"] == pytest.approx(both["whole"]["appliances"]["Kettle"])


def test_unknown_groups_leave_when_named(url):
    groups = call(f"{url}api/status")["unknown"]
    assert [round(group["watts"]) for group in groups] == [500]
    call(f"{url}api/label", {"event": groups[0]["id"], "appliance": "Iron"})
    assert not call(f"{url}api/status")["unknown"]
    assert call(f"{url}api/undo", {})["appliance"] == "Iron"
    assert call(f"{url}api/status")["unknown"] == groups


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("api/label", {"event": "1", "appliance": "Kettle"}, '"event": NUMBER'),
        ("api/label", {"event": 1, "appliance": "Everything else"}, "choose another name"),
        ("api/label", {"event": 1, "appliance": "\u200b"}, "needs a name"),
        ("api/label", {"from_s": 10**400, "to_s": None, "appliance": "Kettle"}, "SECONDS"),
        ("api/label", {"from_s": 5, "to_s": 9, "appliance": "Kettle"}, "saw nothing run"),
        ("api/undo", {}, "no label"),
        ("api/rename", {"old": "Ketle", "new": "Kettle"}, "no appliance"),
        ("api/forget", {}, '"appliance"'),
        ("api/price", {"per_kwh": "30p"}, "such as 0.30"),
        ("api/price", {"per_kwh": -1}, "0 or more"),
        ("api/price", {"per_kwh": 1, "currency": "x" * 9}, "currency"),
        ("api/chart?from=nan&to=1", None, "from must be a number"),
        ("api/chart?from=0&to=1e10", None, "spans up to"),
        ("api/energy?by=year", None, "hour, day, month"),
        ("api/events?before=last", None, "before must be a number"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_told_why(empty_url, path, body, cause):
    answer = call(empty_url + path, body)
    assert answer["status"] == 400 and cause in answer["error"]


@pytest.fixture(scope="module")
def empty_url():
    with serve_page(Meter(MeterStore()), "127.0.0.1:0") as url:
        yield url


@pytest.mark.parametrize("typed", [0.305, "0.305", " 0,305 ", ".305"])
def test_a_price_as_people_type_it(empty_url, typed):
    assert call(f"{empty_url}api/price", {"per_kwh": typed})["price"]["per_kwh"] == 0.305
    assert call(f"{empty_url}api/price", {"per_kwh": ""})["price"] is None


def test_a_stopped_meter_has_a_last_reading_and_no_present(meter, tmp_path):
    with open_household(tmp_path) as household, serve_page(household, "127.0.0.1:0") as url:
        found = call(f"{url}api/status")
    assert (found["running"], found["now"], found["last_reading"]["power_w"]) == (False, None, 100)
    assert found["last_day"]["total"] > 0 and "edge-sdk run" in found["hints"][0]


def test_energy_is_summed_up_to_the_moment_asked(url):
    hour = call(f"{url}api/energy?by=month&from={NOON_S}&to={NOON_S + 3600}")
    used = kwh(100, 3600) + kwh(2000, 450) + kwh(500, 600)
    assert [each["total"] for each in (hour["whole"], *hour["periods"].values())] == pytest.approx([used] * 2)


def test_a_file_beyond_the_limit_is_refused_unread(url):
    headers = {"Content-Type": "application/octet-stream", "Content-Length": str(51 << 20)}
    with pytest.raises(HTTPError, match="413"):
        urlopen(Request(f"{url}api/file?name=a.csv", b"", headers))
