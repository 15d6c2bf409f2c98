"""Home Assistant, smart plugs and power meters, on a real broker of the household's own."""

import json
import re
import time
from contextlib import closing

import pytest

from benchmarks.processes import wait_for
from coordinator.service.broker.embedded import EmbeddedBroker, free_port
from edge_sdk import Meter, MeterStore
from edge_sdk.app.home_assistant import object_id
from edge_sdk.app.home_broker import home_link
from edge_sdk.app.household import Household
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.ledger.tariffs import Tariff, Tariffs
from edge_sdk.nilm.labels import plugs
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.sensing.live_watts import Feeds
from firmware_bridge.core.errors import SettingError
from tests.fleet_bench import Deployment, cli
from tests.home_bench import AWKWARD_NAMES, KETTLE, NOON_S, Appliance, Circuit, as_series, house, kwh, meter_on, series

pytestmark = pytest.mark.slow


@pytest.fixture
def home():
    address = BrokerAddress("127.0.0.1", free_port())
    with EmbeddedBroker(address.host, address.port), Connection(address, ["#"]) as connection:
        wait_for(lambda: connection.connected)
        yield connection


def gather(connection, heard, until):
    def enough():
        heard.extend(connection.drain(0.05, 999))
        return until()

    wait_for(enough, 30)


@pytest.mark.user_fault("a counter reads zero after a restart")
def test_home_assistant_finds_each_appliance_and_no_counter_restarts_from_zero(home, tmp_path):
    appliances = [Appliance(watts) for watts in (100, 300, 900, 2700)]
    with closing(MeterStore(tmp_path)) as store:
        for appliance, name in zip(appliances, AWKWARD_NAMES, strict=True):
            store.examples.add(appliance.seen(), name, taught=True)
        circuit = Circuit(12, (appliances[3], 3, 9))
        list(meter_on(store, circuit).watch(circuit))
    heard = []
    with home_link(Household(MeterStore(tmp_path)), home.address):
        gather(home, heard, lambda: sum(name.endswith("/config") for name, _ in heard) == 23)
        home.publish("homeassistant/status", "online")
        gather(home, heard, lambda: sum(name.endswith("/config") for name, _ in heard) == 46)
    configs = {(config := json.loads(payload))["name"]: config for name, payload in heard if name.endswith("/config")}
    assert all(re.fullmatch(r"[\w/-]+", name, re.ASCII) for name, _ in heard)
    assert {f"{name} {what}" for name in AWKWARD_NAMES for what in ("power", "energy", "running")} <= configs.keys()
    energy = configs["Kühlschrank energy"]
    assert (energy["device_class"], energy["unit_of_measurement"], energy["state_class"]) == ("energy", "kWh", "total")
    states = [json.loads(payload)["energy"] for name, payload in heard if name == energy["state_topic"]]
    assert states[0] == pytest.approx(kwh(2700, 6), rel=0.05)


def test_a_name_that_is_gone_is_withdrawn_also_if_it_went_while_the_meter_was_stopped(home):
    meter = Meter(MeterStore())
    list(meter.replay_series(series(3000, (2000, 600, 900), (500, 1500, 2100))))
    meter.labels.event(1, "Ketle")
    meter.labels.event(3, "Iron")
    list(meter.replay_series(series(3000, (2000, 600, 900), start_s=NOON_S + 3000)))
    heard, total = [], round(meter.ledger.lifetime().total, 5)
    counted = {name: round(amount, 5) for name, amount in meter.ledger.published().appliances.items()}
    assert counted == pytest.approx({"Ketle": kwh(2000, 300), "Iron": 0}, abs=0.02)

    def announced(**wanted):
        def now():
            last = dict(heard)
            configs = [json.loads(last[topic] or "{}") for topic in last if topic.endswith("_energy/config")]
            states = {each["name"].split()[0]: last.get(each["state_topic"], "{}") for each in configs if each}
            return {name: json.loads(state).get("energy") for name, state in states.items()}

        gather(home, heard, lambda: now().keys() == {"Total", "Remainder", *wanted} and wanted.items() <= now().items())

    with home_link(meter, home.address):
        # What they used before their labels was counted in the remainder, and is not counted again.
        announced(Ketle=counted["Ketle"], Iron=counted["Iron"], Total=total)
    meter.labels.rename("Ketle", "Urn")
    meter.store.db.set("assistant_entities", None)  # As after an upgrade: only the broker knows what was announced.
    with home_link(meter, home.address):
        announced(Urn=0, Iron=counted["Iron"], Total=total)
        meter.labels.forget("Iron")
        home.publish("homeassistant/status", "online")
        announced(Urn=0, Total=total)


def test_a_binary_sensor_teaches_and_home_assistant_hears_of_a_use_at_the_topics_price(home, monkeypatch):
    monkeypatch.setattr("edge_sdk.app.home_assistant._USES_EVERY_S", 0.0)
    monkeypatch.setattr("edge_sdk.app.home_assistant._EVERY_S", 0.2)
    now_s, heard, watts = [NOON_S + 86_400.0], [], sum(house().values())
    meter = Meter(MeterStore(), MeterClock(lambda: now_s[0], lambda: now_s[0]))
    tariffs = Tariffs(meter.store.db)
    tariffs.put(Tariff(0.3, topic="price"), "€")

    def meter_until(minute):
        list(meter.replay_series(as_series(watts[: 6 * minute], 60)))
        now_s[0] = NOON_S + 60 * minute

    def say(state, price):
        """The price comes last, so once that is kept the state has been heard."""
        minute = int(now_s[0] // 60)

        def is_kept():
            home.publish("sensor/state", state)
            time.sleep(0.3)
            home.publish("price", json.dumps({"total": price}))
            return tariffs.prices(minute + 1, minute + 2, 60).per_kwh[0] == price

        wait_for(is_kept)

    meter_until(1440 + 590)
    with home_link(meter, home.address, [("Dishes", "mqtt:sensor/state")]):
        for minute, state, price in ((590, "off", 0.5), (600, "ON", 0.1), (680, "off", 0.2)):
            meter_until(1440 + minute)
            say(state, price)
        meter_until(1440 + 690)
        wait_for(lambda: "Dishes" in meter.ledger.appliances())
        meter_until(1440 + 720)
        topic = f"{object_id('Dishes')}/use"
        gather(home, heard, lambda: any(name.endswith(topic) for name, _ in heard))
    [event] = [json.loads(payload) for name, payload in heard if name.endswith(topic)]
    assert event["event_type"] == "ended" and 0.1 * event["kwh"] < event["cost"] < 0.3 * event["kwh"]
    configs = {
        (config := json.loads(payload))["name"]: config for name, payload in heard if "/config" in name and payload
    }
    assert configs["Dishes cost"]["unit_of_measurement"] == "EUR" and configs["Dishes use"]["state_topic"].endswith(
        topic
    )
    assert configs["Fridge stopped problem"]["device_class"] == "problem"


def test_the_fleets_broker_is_never_the_home_broker(tmp_path):
    with Deployment(tmp_path) as site:
        site.serve()
        site.join("meter")
        with pytest.raises(SettingError, match="never goes there"):
            home_link(
                Household(MeterStore(tmp_path / "meter")), BrokerAddress.parse(f"mqtt://{site.place[1]}")
            ).__enter__()


def test_a_smart_plug_labels_by_itself(home, monkeypatch):
    monkeypatch.setattr(plugs, "_SLACK_S", 1.0)
    household = Household(MeterStore())
    with home_link(household, home.address, [("kettle", "tasmota:kitchen")]):
        gather(home, heard := [], lambda: heard)
        home.publish("tele/kitchen/SENSOR", '{"ENERGY": {"Power": 0}}')
        household.history.add(time.time(), 2000.0, KETTLE.seen(), "", "", [])
        home.publish("tele/kitchen/SENSOR", '{"ENERGY": {"Power": [1980]}}')
        assert wait_for(household.history.appliances, 20) == {"kettle": 1}


@pytest.mark.parametrize(
    ("spec", "topic", "payload"),
    [
        ("shelly:pro/status/em1:0", "pro/status/em1:0", '{"id": 0, "act_power": 412.5}'),
        ("shelly:shellies/x/emeter/0/power", "shellies/x/emeter/0/power", "412.5"),
        ("tasmota:mains", "tele/mains/SENSOR", '{"ENERGY": {"Power": [400, 12.5, 0]}}'),
        ("emonpi:", "emon/emonpi/power1", "412.5"),
        ("dsmr:", "dsmr/reading/electricity_currently_delivered", "0.4125"),
    ],
)
def test_each_kind_of_power_device(home, spec, topic, payload):
    feeds = Feeds(home.address, {"total": spec})
    with feeds.connection:
        wait_for(lambda: feeds.connection.connected)
        for message in ("not a number", payload):
            home.publish(topic, message)
        assert wait_for(lambda: feeds.watts(0.1)) == {"total": pytest.approx(412.5)}


def test_a_live_power_meter_shows_its_watts(home, tmp_path):
    with Deployment(tmp_path) as site:
        site.run("meter", "emonpi:", "--home-broker", home.address.url)
        wait_for((tmp_path / "meter" / "meter.db").exists)

        def status():
            home.publish("emon/emonpi/power1", "321")
            found = json.loads(cli("edge-sdk", "status", "--state", tmp_path / "meter", "--json"))
            return found["now"] and found

        found = wait_for(status)
    assert found["now"]["power_w"] == 321
