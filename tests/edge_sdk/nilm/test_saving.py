import threading
import time
from dataclasses import asdict

import pytest

from edge_sdk import MeterStore
from edge_sdk.app.household import Household
from edge_sdk.io.store.database import sole_use
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.records.latest import LatestReading, save_is_due
from tests.home_bench import NOON_S, Circuit, kwh, meter_on


def test_a_power_cut_at_any_moment_loses_at_most_a_minute():
    store, circuit = MeterStore(), Circuit(700, standby_w=1000)
    blocks, unsaved_s = circuit.blocks(), []

    def watched():
        for block in blocks:
            unsaved_s.append(circuit.played_s - Household(store).ledger.lifetime().total / kwh(1000, 1))
            yield block

    circuit.blocks = watched
    list(meter_on(store, circuit).watch(circuit))
    assert 45 < max(unsaved_s) <= 60 and max(unsaved_s[:20]) < 6


def test_another_process_gets_a_running_meter_to_save(tmp_path):
    store = MeterStore(tmp_path)
    store.db.set("present", asdict(LatestReading(time.time() - 20, 100.0)))

    def meter():
        deadline_s = time.monotonic() + 30
        while not save_is_due(store.db, 20, 9999) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        store.db.set("present", asdict(LatestReading(time.time(), 200.0)))

    with sole_use(tmp_path):
        (thread := threading.Thread(target=meter)).start()
        assert Household(MeterStore(tmp_path)).latest.power_w == 200
        thread.join()


@pytest.mark.parametrize(
    ("boot_s", "running_s", "moves"), [(0, 3 * 86_400, True), (NOON_S, 120, True), (NOON_S, 3 * 86_400, False)]
)
def test_history_moves_only_if_the_clock_was_wrong_at_boot(boot_s, running_s, moves):
    steady_s, set_by_s = 0, 0
    clock = MeterClock(lambda: boot_s + steady_s + set_by_s, lambda: steady_s)
    steady_s, set_by_s = running_s, NOON_S - boot_s + 8 * 3600
    assert bool(clock.step()) == moves and clock.now() == NOON_S + running_s + 8 * 3600
    set_by_s += 8 * 3600
    assert not clock.step()
