"""Devices on a real Mosquitto."""

import itertools
import socket
import threading
from contextlib import ExitStack

import pytest

from benchmarks.processes import Unavailable, mosquitto, wait_for
from edge_sdk import MeterStore
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.sensing.live_watts import TOTAL, Feeds, examine_feed, feed_hints
from edge_sdk.sensing.sources import source_faults
from tests.fleet_bench import plain_mosquitto

pytestmark = pytest.mark.slow


@pytest.fixture
def home(tmp_path):
    configuration, port = plain_mosquitto(tmp_path)
    address = BrokerAddress("127.0.0.1", port)
    with ExitStack() as stack:
        try:
            broker = stack.enter_context(mosquitto(configuration, port))
        except Unavailable as missing:
            pytest.skip(str(missing))
        device = stack.enter_context(Connection(address))
        wait_for(lambda: device.connected)
        device.broker = broker
        yield device


def keep(device, topic, payload):
    device.publish(topic, payload, retain=True)
    wait_for(lambda: not device.unsent_bytes())


def test_with_its_broker_dead_nothing_is_known_or_booked(home):
    store, stop = MeterStore(), threading.Event()
    with Feeds(home.address, {TOTAL: "mqtt:power", "kettle": "mqtt:kettle"}, store) as feeds:
        wait_for(lambda: feeds.connection.connected)
        home.publish("kettle", "2000")
        home.publish("power", "2150")
        readings = feeds.readings(stop)
        assert next(readings).power_w == 2150
        home.broker.kill()
        wait_for(lambda: not feeds.connection.connected)
        assert feeds.watts(0) == {} and "the broker at" in source_faults(store)[0]
        threading.Timer(0.6, stop.set).start()
        assert list(readings) == []
    assert source_faults(store) == []


def test_time_is_booked_only_once_a_later_report_confirms_it(home, monkeypatch):
    monkeypatch.setattr("edge_sdk.sensing.live_watts._HELD_S", 0.3)
    monkeypatch.setattr("edge_sdk.sensing.feeds.feed._UNKNOWN_PERIOD_S", 0.1)
    stop, readings = threading.Event(), []
    with Feeds(home.address, {TOTAL: "mqtt:power"}) as feeds:
        wait_for(lambda: feeds.connection.connected)
        (reader := threading.Thread(target=lambda: readings.extend(feeds.readings(stop)))).start()
        home.publish("power", "2200")
        wait_for(lambda: readings)
        stop.wait(1.2)
        while_silent = len(readings)
        home.publish("power", "100")
        wait_for(lambda: readings[-1].power_w == 100)
        stop.set()
        reader.join()
    assert while_silent == 1 and sum(each.duration_s for each in readings[1:] if each.power_w == 2200) > 0.8


def test_a_mistyped_topic_gets_the_right_one_as_a_hint(home):
    keep(home, "tele/house/SENSOR", '{"ENERGY": {"Power": 400}}')
    store = MeterStore()
    with Feeds(home.address, {TOTAL: "tasmota:hose", "kettle": "tasmota:kettle"}, store) as feeds:
        wait_for(lambda: feeds.watts(0.1) or "does carry tele/house/SENSOR" in "".join(source_faults(store)), 30)
        assert "Nothing has come on tele/hose/SENSOR" in source_faults(store)[0]
        assert feed_hints(store)[0].startswith("The plug of kettle: nothing has come on tele/kettle/SENSOR")


def test_the_brokers_old_reading_of_an_offline_device_is_a_fault(home):
    keep(home, "tele/plug/SENSOR", '{"Time": "2025-03-14T08:00:00", "ENERGY": {"Power": 2000}}')
    keep(home, "tele/plug/LWT", "Offline")
    with Feeds(home.address, {TOTAL: "tasmota:plug"}) as feeds:
        wait_for(lambda: feeds.watts(0.1) or "is offline" in feeds.findings()[0].message, 30)
        assert feeds.watts(0) == {} and feeds.findings()[0].level == "fault"


def test_a_device_that_reports_is_examined_at_once(home):
    done = threading.Event()

    def report():
        while not done.wait(0.05):
            home.publish("power", next(watts))

    watts = itertools.cycle(["400.1"] * 7 + ["400"] * 7)
    threading.Thread(target=report, daemon=True).start()
    findings = examine_feed(home.address, "mqtt:power", 60)
    done.set()
    assert [(each.level, each.message) for each in findings] == [("ok", "mqtt:power reads 400 W")]


def test_a_refused_subscription_is_named():
    def refuse(server):
        with server.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"\x20\x02\x00\x00")
            packet_id = client.recv(4096)[2:4]
            client.sendall(b"\x90\x03" + packet_id + b"\x80")
            while client.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=refuse, args=(server,), daemon=True).start()
        with Feeds(BrokerAddress(*server.getsockname()), {TOTAL: "emonpi:"}) as feeds:
            wait_for(lambda: feeds.connection.connected)
            assert "refuses to let this user read emon/emonpi/power1" in feeds.findings()[0].message
