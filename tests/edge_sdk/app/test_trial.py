"""The simulated home that the README has a newcomer try."""

from contextlib import closing

from benchmarks.processes import running, wait_for
from edge_sdk import Meter, MeterStore, Reading
from edge_sdk.nilm.records.clock import MeterClock
from tests.fleet_bench import cli
from tests.home_bench import NOON_S


def test_the_trial_home_lives_on_takes_a_label_and_passes_doctor(tmp_path):
    state = ("--state", tmp_path)
    words = ("run", "--source", "simulated:home", "--speed", 10, "--page", "off", *state)
    with closing(MeterStore(tmp_path)) as store, running("edge-sdk", *words) as process:
        wait_for(lambda: Meter(store).history.last_id >= 4)
        assert Meter(store).history.entries([3])[0].appliance == "Fridge"
        assert "Event 1 is Kettle" in cli("edge-sdk", "label", 1, "Kettle", *state)
        assert "is simulated" in cli("edge-sdk", "doctor", *state)
        assert process.poll() is None


def test_the_chart_shows_the_minute_in_progress_as_far_as_it_is_saved():
    now_s = NOON_S
    meter = Meter(MeterStore(), MeterClock(lambda: now_s, lambda: now_s))
    seen = []

    def readings():
        nonlocal now_s
        for second in range(50):
            now_s = NOON_S + second + 1
            yield Reading(second, 1, 100 + 2000 * (second >= 10), 0, 0, 0)
        seen.extend(meter.chart(NOON_S, NOON_S + 60, 1).total_w)

    list(meter.watch_watts(readings()))
    assert 1500 < seen[0] < 1800
