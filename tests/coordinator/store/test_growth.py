"""The store keeps a fixed amount of history."""

from itertools import islice
from types import SimpleNamespace

from benchmarks.store_growth import jobs
from coordinator.rounds.operations import rollback
from coordinator.store import FleetStore, registry, rounds
from tests.fleet_bench import shared_rows


def test_no_table_grows_once_the_history_is_full(monkeypatch):
    monkeypatch.setattr(rounds, "KEPT_ROUNDS", 6)
    monkeypatch.setattr(rounds, "KEPT_TOTALS", 2)
    monkeypatch.setattr(registry, "KEPT_VERSIONS", 2)
    sizes = []
    for store in islice(jobs(), 20):
        tables = shared_rows(store)
        sizes.append({name: sum(len(str(row)) for row in rows) for name, rows in tables.items()})
    assert store.rounds.counts()["complete"] >= 40
    assert all(sizes[-1][name] <= 1.2 * size for name, size in sizes[7].items()), (sizes[7], sizes[-1])
    assert store.registry.model(rollback(store), "harmonics:raw").arrays


def test_a_meter_is_never_freed_to_send_again_what_a_forgotten_sum_held(monkeypatch):
    monkeypatch.setattr(rounds, "KEPT_ROUNDS", 2)
    monkeypatch.setattr(rounds, "asdict", lambda masked: {})
    log, gone, stayed = FleetStore().rounds, b"gone....", b"stayed.."
    assert not log.spent(b"unknown", "sum", gone)
    keys = []
    for number in range(9):
        keys.append(key := log.begin("ridge", 2, "epoch"))
        survivors = [stayed] if number > 1 else [stayed, gone]
        log.commit(key, SimpleNamespace(request=SimpleNamespace(name="sum"), survivors=survivors))
        log.close(key, rounds.COMPLETE, len(survivors), "", {})
    never_opened = log.begin("ridge", 2, "epoch")
    assert [log.spent(key.id, "sum", gone) for key in (*keys[:2], keys[8], never_opened)] == [True, True, False, False]
    assert len(log.recent(9)) == 2
