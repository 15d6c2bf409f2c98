"""When `serve` distils, and what it says."""

from types import SimpleNamespace

import pytest

from coordinator.config.distill import DistillSettings
from coordinator.training.distill import schedule
from tests.fleet_bench import blobs, small_fleet


@pytest.mark.parametrize(("method", "settings"), [("ridge", {"min_examples": 1}), ("fedavg", {"rounds": 1})])
def test_a_student_is_wanted_only_by_meters_that_would_get_it(method, settings):
    fleet = small_fleet(method, settings, blobs(3))
    list(fleet.rounds())
    assert fleet.simulated.node.to_distil == ["student"] * (method != "ridge")


def test_it_starts_only_when_wanted_and_with_memory_to_spare_and_says_so(monkeypatch, caplog):
    caplog.set_level("INFO")
    fleet = small_fleet("fedavg", {"rounds": 1}, blobs(3))
    list(fleet.rounds())
    store, started, child = fleet.simulated.store, [], SimpleNamespace(poll=lambda: None)
    monkeypatch.setattr(schedule.importlib.util, "find_spec", lambda _: True)
    monkeypatch.setattr(schedule.subprocess, "Popen", lambda command, **_: started.append(command) or child)
    distilling = schedule.DistillSchedule(store, DistillSettings())
    for free_mb, wanted, said, runs in (
        (8000, [], "no meter that is online would use it", 0),
        (900, ["student"], "less than 1500 MB of memory is free", 0),
        (8000, ["student"], "about 1 GB of memory", 1),
    ):
        monkeypatch.setattr(schedule, "free_mb", lambda free_mb=free_mb: free_mb)
        for _ in range(2):
            distilling.consider(False, wanted)
        assert said in store.db.get("distillation") and caplog.text.count(said) == 1 and len(started) == runs
    child.poll = lambda: -9
    distilling.consider(False, ["student"])
    assert "did not publish" in store.db.get("distillation") and len(started) == 1


@pytest.mark.parametrize(("limit", "free_mb"), [("max", 4096), ("1000000000", 500)])
def test_free_memory_heeds_the_limit_of_a_unit_or_container(tmp_path, monkeypatch, limit, free_mb):
    files = {
        "meminfo": "MemTotal: 8000000 kB\nMemAvailable: 4000000 kB\n",
        "self/cgroup": "0::/system.slice/fedcoord.service\n",
        "system.slice/memory.max": limit,
        "system.slice/memory.current": "700000000\n",
        "system.slice/memory.stat": "anon 500000000\ninactive_file 200000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("_PROC", "_CGROUPS"):
        monkeypatch.setattr(schedule, name, tmp_path)
    assert schedule.free_mb() == free_mb
