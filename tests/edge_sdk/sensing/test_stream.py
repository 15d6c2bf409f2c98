import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edge_sdk import Event, harmonics, open_dataset
from edge_sdk.sensing.waveform import Stream
from edge_sdk.sensing.waveform.integral import Integral
from edge_sdk.sensing.waveform.stream import analyse
from firmware_bridge import Block
from firmware_bridge.core.samples import Leg
from tests.fleet_bench import cli, lines
from tests.home_bench import FRIDGE, HEATER, KETTLE, Circuit


def circuit(rate, hz, seconds=5):
    time_s = np.arange(round(rate * seconds)) / rate
    phase = 2 * np.pi * hz * time_s + 1
    current = HEATER.current(phase) + FRIDGE.current(phase) * ((time_s > 1.5) & (time_s < 3.5))
    return (325.27 * np.sin(phase)).astype("f4"), current.astype("f4")


def streamed(rate, voltage, current, size):
    stream = Stream(rate)
    fed = [
        item
        for at in range(0, len(voltage), size)
        for item in stream.feed(Block(voltage[at : at + size], current[at : at + size]))
    ]
    return [*fed, *stream.flush()]


def events(items):
    return [item for item in items if isinstance(item, Event)]


@pytest.mark.parametrize(("rate", "hz"), [(2000, 60), (7812.5, 50), (30_000, 60), (44_100, 49.7), (100_000, 50)])
def test_an_appliances_own_current_is_after_minus_before(rate, hz):
    on, off = events(streamed(rate, *circuit(rate, hz), 4096))
    assert (on.time_s, off.time_s) == pytest.approx((1.5, 3.5), abs=0.05)
    assert (on.delta_w, off.delta_w, on.power_w) == pytest.approx((120, -120, 1020), rel=0.01)
    own = harmonics(on.observation)
    assert (own["p_w"], own["q_var"], on.observation.mains_hz) == pytest.approx((120, 120 * np.tan(0.8), hz), rel=0.01)


def test_the_block_size_changes_no_bit():
    def summary(size):
        items = streamed(2000, *circuit(2000, 50), size)
        return [(item.time_s, item.power_w) for item in items], [event.observation.pack() for event in events(items)]

    assert summary(1) == summary(333) == summary(10**6)


def test_memory_is_bounded():
    peaks = []
    for seconds in (30, 240):
        tracemalloc.start()
        for _ in analyse(Circuit(seconds, *((KETTLE, at, at + 5) for at in range(5, seconds, 60)))):
            pass
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize("lost_s", [0.013, 0.4, 30])
def test_lost_samples_make_no_event(lost_s):
    stream, found = Stream(2000), []
    for number, block in enumerate(Circuit(8, (FRIDGE, 0, 99)).blocks()):
        found += stream.feed(Block(block.voltage[27:], block.current[27:], lost_s) if number == 4 else replace(block))
    assert not events([*found, *stream.flush()])


def test_every_switch_on_in_real_recordings(data):
    found = lines(cli("edge-sdk", "events", data / "switching", "--json"))
    for recording in open_dataset(data / "switching").recordings:
        own = [event for event in found if event["file"] == recording.file]
        assert len(own) == {"": 0, "Microwave": len(own)}.get(recording.appliance, 1), recording.file
        if recording.appliance:
            assert own[0]["time_s"] == pytest.approx(recording.on_s, abs=3 if recording.appliance == "Monitor" else 0.5)


def test_plaid_gives_the_settled_step_and_not_the_inrush(data):
    steps = {event["file"]: event["delta_w"] for event in lines(cli("edge-sdk", "events", data / "plaid", "--json"))}
    assert (steps["2014/2.csv"], steps["2014/9.csv"]) == pytest.approx((24, 188), abs=2) and "2014/1.csv" not in steps


@pytest.mark.parametrize("kind", ["vi", "mtf"])
def test_images_are_written(tmp_path, kind):
    cli("edge-sdk", "image", "simulated:1", "--kind", kind, "--out", tmp_path)
    pictures = [np.array(Image.open(file)) for file in sorted(tmp_path.iterdir())]
    assert len(pictures) >= 60 and pictures[0].shape == (224, 224, 3) and (pictures[0] != pictures[1]).any()


@pytest.mark.parametrize("count", [2, 3])
def test_a_load_across_legs_is_one_event_and_a_generator_makes_none(count):
    time_s = np.arange(12_000) / 2000
    phases = [2 * np.pi * (50 * time_s - leg / count) for leg in range(count)]
    volts = [(325.27 * np.sin(phase)).astype("f4") for phase in phases]
    made = HEATER.current(phases[1]) * (time_s > 2)
    amps = [
        FRIDGE.current(phase) * (time_s > 4) * (leg >= count - 2) - made * (leg == 1)
        for leg, phase in enumerate(phases)
    ]
    first, *others = (Leg(voltage, current.astype("f4")) for voltage, current in zip(volts, amps, strict=True))
    stream, block = (
        Stream(2000),
        Block(first.voltage, first.current, 0.0, tuple(others), (Leg(volts[1], made.astype("f4")),)),
    )
    items = [*stream.feed(block), *stream.flush()]
    (on,) = events(items)
    own = harmonics(on.observation)
    assert (own["p_w"], own["q_var"]) == pytest.approx((240, 240 * np.tan(0.8)), rel=0.01)
    assert [own[f"leg{leg + 1}_share"] for leg in range(count)] == pytest.approx([0, 0.5, 0.5][-count:], abs=0.01)
    assert (items[-1].power_w, items[-1].generation_w) == pytest.approx((240 - 900, 900), rel=0.01)


@pytest.mark.parametrize("length_s", [2, 8, 40])
@pytest.mark.parametrize("curve", [lambda x: x, lambda x: (1 - np.cos(np.pi * x)) / 2], ids=["straight", "curved"])
def test_a_ramp_is_one_event(length_s, curve):
    time_s = np.arange(2000 * (length_s + 12)) / 2000
    phase = 100 * np.pi * time_s
    current = KETTLE.current(phase) * curve(np.clip((time_s - 3) / length_s, 0, 1))
    (ramp,) = events(streamed(2000, 325.27 * np.sin(phase), current, 4096))
    assert ramp.delta_w == pytest.approx(2000, rel=0.02) and ramp.ramp_s == pytest.approx(length_s, rel=0.3)


def test_a_step_within_a_ramp_is_measured_without_it():
    time_s = np.arange(60_000) / 2000
    phase = 100 * np.pi * time_s
    current = KETTLE.current(phase) * np.clip((time_s - 3) / 10, 0, 2) + FRIDGE.current(phase) * (time_s > 14)
    step, ramp = events(streamed(2000, 325.27 * np.sin(phase), current, 4096))
    assert (step.delta_w, step.ramp_s, ramp.delta_w) == pytest.approx((120, 0, 4000), rel=0.02)


@pytest.mark.parametrize("group", [1, 7, 16])
def test_the_integral_is_the_cubic_through_the_running_sums(group):
    rng = np.random.default_rng(0)
    samples, positions = (1000 + 300 * rng.standard_normal((2, 20_001))).astype("f4"), rng.uniform(2, 19_998, 20)
    totals = np.c_[np.zeros(2), samples.cumsum(axis=1, dtype=float)]
    around = [np.polyfit(range(-1, 3), totals[:, int(at) - 1 :][:, :4].T, 3) for at in positions]
    expected = np.array([np.polyval(cubic, at % 1) for cubic, at in zip(around, positions, strict=True)]).T
    found = Integral(samples[:, :500], samples[:, 500:], group=group).at(positions)
    assert found == pytest.approx(expected, rel=1e-7, abs=0.01)


def test_a_stream_goes_on_when_a_leg_is_added():
    (voltage, current), stream = circuit(2000, 50), Stream(2000)
    blocks = Block(voltage, current), Block(voltage, current, other_legs=(Leg(-voltage, -current),))
    found = events([*(item for block in blocks for item in stream.feed(block)), *stream.flush()])
    assert [event.delta_w for event in found] == pytest.approx([120, -120, 240, -240], rel=0.01)
