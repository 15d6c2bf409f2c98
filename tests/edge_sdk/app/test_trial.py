"""The chart of a meter that has only just started."""

from edge_sdk import Meter, MeterStore, Reading
from edge_sdk.nilm.records.clock import MeterClock
from tests.home_bench import NOON_S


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
