import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.io.mqtt import BrokerAddress, Retained
from edge_sdk.sensing.feeds.feed import Feed
from firmware_bridge.core.errors import SettingError


class Device:
    """A feed on a clock that the test moves."""

    def __init__(self, spec, plug=False):
        self.now_s = 0.0
        self.feed = Feed(spec, plug=plug, clock=lambda: self.now_s)

    def say(self, topic, message, after_s=1.0, kind=bytes):
        assert topic in self.feed.topics
        self.now_s += after_s
        self.feed.read(topic, kind((message if isinstance(message, str) else json.dumps(message)).encode()))
        return self.feed.watts()

    def after(self, seconds):
        self.now_s += seconds
        return self.feed.watts()


def notify(**components):
    changes = {name.replace("_", ":"): change for name, change in components.items()}
    return {"src": "shelly", "method": "NotifyStatus", "params": {"ts": 1741910400.5, **changes}}


SML = {"Time": "2025-03-14T08:00:00", "SML": {"Total_in": 5200.1, "Power_curr": 412.5, "Power_L1": 100}}
P1 = {"total_power_import_kwh": 13779.3, "active_power_w": 412.5, "active_power_l1_w": 12, "active_power_average_w": 9}


@pytest.mark.parametrize(
    ("spec", "topic", "message"),
    [
        ("mqtt:zigbee2mqtt/meter", "zigbee2mqtt/meter", {"energy": 3.2, "power": 412.5, "power_on_behavior": "on"}),
        ("mqtt:p1/sensor/power/state,unit=kW", "p1/sensor/power/state", "0.4125"),
        ("mqtt:ha/sensor/house_power/state", "ha/sensor/house_power/state", '"412.5"'),
        ("mqtt:emon/EmonPi2/P1", "emon/EmonPi2/P1", "412.5"),
        ("mqtt:homewizard", "homewizard", P1),
        ("mqtt:a,field=b.c.1, unit=kw", "a", {"b": {"c": [9, 0.4125]}}),
        ("mqtt:a,field=in+-out", "a", {"in": 500, "out": 87.5}),
        ("mqtt:-a", "a", "-412.5"),
        ("mqtt:a,field=E.16.7.0", "a", {"E": {"16.7.0": 412.5}}),
        ("tasmota:meter", "tele/meter/SENSOR", SML),
        ("tasmota:meter", "tele/meter/SENSOR", {"": {"total_in": 2.5, "Power_curr": 412.5}}),
        ("tasmota:meter,field=SML.Power_curr", "tele/meter/SENSOR", SML),
        ("tasmota:em,field=ENERGY.Power.1", "tele/em/SENSOR", {"ENERGY": {"Power": [9, 412.5]}}),
        ("tasmota:em,field=ENERGY.Power[0]", "tele/em/SENSOR", {"ENERGY": {"Power": [412.5, 9]}}),
        ("shelly:pro", "pro/events/rpc", notify(em_0={"a_act_power": 9, "total_act_power": 412.5})),
        ("shelly:home/plug", "home/plug/events/rpc", notify(switch_0={"id": 0, "apower": 412.5})),
        ("shelly:em,field=em1:1", "em/events/rpc", notify(em1_0={"act_power": 9}, em1_1={"act_power": 412.5})),
        ("mqtt:em/events/rpc,field=params.em1:0.act_power", "em/events/rpc", notify(em1_0={"act_power": 412.5})),
        ("shelly:pro/status/em:0", "pro/status/em:0", {"a_act_power": 9, "total_act_power": 412.5}),
    ],
)
def test_each_makers_message(spec, topic, message):
    assert Device(spec).say(topic, message) == pytest.approx(412.5)


def test_a_shelly_sends_only_what_changed():
    shelly = Device("shelly:pro")
    told = [
        shelly.say("pro/events/rpc", notify(**change), after_s=300)
        for change in (
            {"em_0": {"a_act_power": 100, "b_act_power": 200}},
            {"em_0": {"c_act_power": 50}},
            {"em_0": {"a_voltage": 231.2}, "switch_100": {"output": True, "apower": 9}},
            {"emdata_0": {"total_act": 1234.5}},
            {"sys": {"uptime": 9}},
            {"em_0": {"b_act_power": 2200}},
            {"em_0": {"a_act_power": 90, "total_act_power": 2341}},
        )
    ]
    assert told == [None, 350, 350, 350, 350, 2350, 2341]
    assert shelly.say("pro/online", "false") is None and "offline" in shelly.feed.problem()


def test_three_channels_are_phases_and_two_must_be_chosen_from():
    phases, two = Device("tasmota:em"), Device("tasmota:em")
    assert phases.say("tele/em/SENSOR", {"ENERGY": {"Power": [400, 1500, 100]}}) == 2000
    assert "added as phases" in phases.feed.doubts()[0]
    assert two.say("tele/em/SENSOR", {"ENERGY": {"Power": [400, 1500]}}) is None
    assert ",field=ENERGY.Power.0+ENERGY.Power.1" in two.feed.problem()


def test_a_shellys_first_clamp_is_not_the_house_until_no_other_reports():
    def say(device, **change):
        return device.say("em/events/rpc", notify(**change))

    three, one = Device("shelly:em"), Device("shelly:em")
    assert [say(three, **{f"em1_{n}": {"act_power": 100}}) for n in range(3)] == [None, None, 300]
    assert say(one, em1_0={"act_power": 100}) is None and "only one clamp" in one.feed.problem()
    assert one.after(70) == 100
    assert say(one, em1_1={"act_power": -900}) is None and "field=em1:0" in one.feed.problem()


@pytest.mark.parametrize(
    ("spec", "name", "whole", "field"),
    [
        ("shelly:em,field=em1:0", "em1_0", {"act_power": 400}, "act_power"),
        ("shelly:em", "em_0", {"a_act_power": 400, "b_act_power": 0, "c_act_power": 0}, "a_act_power"),
    ],
)
def test_a_shellys_null_is_a_gap(spec, name, whole, field):
    shelly = Device(spec)
    changes = (whole, {field: None}, {"voltage": 230}, {field: 500})
    assert [shelly.say("em/events/rpc", notify(**{name: each})) for each in changes] == [400, None, None, 500]


@pytest.mark.parametrize(
    ("topic", "values", "told", "cause"),
    [
        ("power", [400, 4294967.295, 999999999, 999999999, 410], [400, 400, 400, 400, 410], ""),
        ("power", [999999999, 999999999], [None, None], "more than a house can draw"),
        ("power", [200, 65301, 65278, 90], [200, -235, -258, 90], ""),
        ("power_kw", [0.41], [410], ""),
        ("power", [0.41], [None], "unit=kW"),
        ("power", [410, 405, *[0.405, 0.411] * 5], [None], "from W to kW"),
        ("energy_total", [12034.5], [None], "is an energy"),
        ("meter", [12034.501, 12034.502, 12034.503], [None], "counter"),
        ("meter", [12034501], [None], "more than a house can draw"),
        ("meter", [400, 2400, 2410, 2405], [400, 2400, 2410, 2405], ""),
    ],
)
def test_a_device_is_held_to_the_rules_of_a_file(topic, values, told, cause):
    meter = Device(f"mqtt:{topic}")
    assert [meter.say(topic, value) for value in values][-len(told) :] == told and cause in meter.feed.problem()


def test_a_house_that_only_exports_is_doubted_and_then_refused():
    meter = Device("mqtt:power")
    assert meter.say("power", -300) == -300 and "negative" in meter.feed.doubts()[0]
    assert [meter.say("power", -300 - n % 2, after_s=300) for n in range(150)][-1] is None
    assert "put - before the topic" in meter.feed.problem()


def test_a_message_with_no_plain_power_lists_its_fields():
    meter = Device("tasmota:meter")
    assert meter.say("tele/meter/SENSOR", {"MT175": {"E_in": 5.1, "P": 400}}) is None
    assert "field= and one of MT175.E_in, MT175.P" in meter.feed.problem()


def test_a_smart_meters_kilowatts_are_not_taken_for_watts():
    meter = Device("tasmota:sml")
    assert meter.say("tele/sml/SENSOR", {"SML": {"Power_curr": 0.45}}) is None and "unit=kW" in meter.feed.problem()


def test_a_dead_phase_is_a_gap_until_it_is_back():
    meter = Device("mqtt:e/0,e/1")
    meter.say("e/1", "2000")
    told = [meter.say("e/0", "100") for _ in range(15)]
    assert told[0] == 2100 and told[-1] is None and "e/1 has fallen silent" in meter.feed.problem()
    assert meter.say("e/1", "50") == 150


def test_a_quiet_phase_of_a_device_that_reports_on_change_is_not_dead():
    meter = Device("mqtt:e/0,e/1")
    meter.say("e/1", "0")
    assert [meter.say("e/0", str(100 + n), after_s=60) for n in range(60)][-1] == 159


@pytest.mark.parametrize(("period_s", "patience_s"), [(1, 15), (10, 50), (300, 660), (900, 1980)])
@pytest.mark.parametrize("noise", [0, 7])
def test_a_device_is_waited_for_in_proportion_to_its_period(period_s, patience_s, noise):
    meter = Device("mqtt:power")
    for n in range(7):
        meter.say("power", 2200 + noise * (n % 2), after_s=period_s)
    assert [meter.after(patience_s - 1), meter.after(2)] == [2200, None]


@pytest.mark.parametrize("plug", [False, True])
@pytest.mark.parametrize("will", [None, "Offline"])
def test_an_old_retained_reading_is_not_now(plug, will):
    device = Device("tasmota:plug", plug)
    device.say("tele/plug/SENSOR", {"ENERGY": {"Power": 2000}}, kind=Retained)
    if will:
        device.say("tele/plug/LWT", will, kind=Retained)
    assert device.feed.watts() is None and ("offline" if will else "old reading") in device.feed.problem()
    assert device.say("tele/plug/SENSOR", {"ENERGY": {"Power": 7}}) == 7


def test_a_plug_that_reports_on_change_stays_known_until_it_goes_offline():
    plug = Device("mqtt:zigbee2mqtt/heater", plug=True)
    plug.say("zigbee2mqtt/heater", {"power": 0})
    assert plug.after(3 * 86_400) == 0
    plug.say("zigbee2mqtt/heater", {"power": 900})
    assert [plug.say("zigbee2mqtt/heater", {"linkquality": 80}), plug.after(5 * 3600), plug.after(7200)] == [
        900,
        900,
        None,
    ]
    assert plug.say("zigbee2mqtt/heater/availability", {"state": "online"}) == 900
    assert plug.say("zigbee2mqtt/bridge/state", {"state": "offline"}) is None


def test_unavailable_is_a_gap_and_a_lone_spike_is_left_out():
    meter = Device("mqtt:power")
    assert [meter.say("power", each) for each in ("400", "21474836", "410", "unavailable")] == [400, 400, 410, None]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("mqtt:", "lacks its topic"),
        ("mqtt:a/#", "no \\+ or #"),
        ("mqtt:a,unit=kWh", "W or kW"),
        ("mqtt:a,feild=b", "no option feild"),
        ("mqtt://host", "--home-broker"),
    ],
)
def test_a_bad_name_is_refused(spec, cause):
    with pytest.raises(SettingError, match=cause):
        Feed(spec)


KEYS = st.sampled_from(["power", "ENERGY", "Power", "method", "params", "em:0", "a_act_power", "apower", "a", ""])
LEAVES = st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["NotifyStatus", "1", "x"])
MESSAGES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))


@given(st.lists(MESSAGES, max_size=4), st.sampled_from(["mqtt:t", "mqtt:t,field=a.power"]))
def test_any_message_gives_finite_watts_or_none(messages, spec):
    device = Device(spec)
    for message in messages:
        watts = device.say("t", json.dumps(message))
        assert device.feed.problem() if watts is None else math.isfinite(watts)


@pytest.mark.parametrize("password", ["#abc", "a/b", "a?b=c", "p@ss:w[o]rd"])
def test_a_password_may_hold_what_urls_reserve(password):
    assert BrokerAddress.parse(f"mqtt://u:{password}@host:1884") == BrokerAddress("host", 1884, False, "u", password)
