"""Changes that one store reads, and another applies."""

import sqlite3
from contextlib import closing

import pytest

from coordinator.store import FleetStore, open_fleet
from coordinator.store.registry import Version
from coordinator.store.rounds import UNWANTED
from firmware_bridge.core.errors import StoreError
from tests.fleet_bench import blobs, shared_rows, small_fleet


def copy_of(store, folder):
    store.replication.enable("log", 15)
    store.db.backup(folder).rename(folder / "fleet.db")
    copy = FleetStore(folder)
    copy.replication.mark_as_copy()
    return closing(copy)


def carry(store, copy, *, whole=False):
    change = store.replication.read(whole=whole)
    copy.replication.apply([change.packed], 1)
    store.replication.mark_logged(change, 1)


def test_a_copy_equals_the_store_after_every_step_of_a_fleet(tmp_path):
    fleet = small_fleet("ridge", {}, blobs(4, 24)).simulated
    with copy_of(fleet.store, tmp_path) as copy:
        copy.db.set("live", {"its": "own"})
        for _ in range(2000):
            fleet.link.step(fleet)
            if fleet.store.replication.has_pending():
                carry(fleet.store, copy)
                assert shared_rows(copy) == shared_rows(fleet.store)
            if copy.registry.current("ridge"):
                break
        assert copy.registry.current("ridge") and copy.db.get("live") == {"its": "own"}


def test_a_snapshot_undoes_what_was_never_logged_and_keeps_used_numbers_used(tmp_path):
    store = FleetStore()
    with copy_of(store, tmp_path) as copy:
        copy.replication.activate()
        copy.registry.add(Version("ridge", {"group": copy.blobs.put(b"never announced")}))
        key = store.rounds.begin("ridge", 3, "")
        store.rounds.close(key, UNWANTED, 0, "", {})
        carry(store, copy, whole=True)
        assert shared_rows(copy) == shared_rows(store) and not copy.registry.history()
        with pytest.raises(sqlite3.Error, match="takes no changes"):
            copy.add_names(["Kiln"])
        copy.replication.disable()
        assert copy.rounds.begin("ridge", 3, "").number == key.number + 1


def test_a_command_fails_in_the_folder_of_a_coordinator_that_died(tmp_path):
    with closing(FleetStore(tmp_path)) as store:
        store.replication.enable("log", 15)
        store.replication.mark_logged(store.replication.read(whole=True), 1)
    with pytest.raises(StoreError, match="has not reached the standby"), open_fleet(tmp_path) as store:
        store.add_names(["Kiln"])


def test_a_command_fails_if_its_folder_has_followed_another_coordinator_since_it_wrote(tmp_path):
    store = FleetStore()
    with copy_of(store, tmp_path) as copy:
        copy.replication.activate()
    deposed = FleetStore(tmp_path)
    with pytest.raises(StoreError, match="has not reached the standby"), open_fleet(tmp_path) as command:
        command.add_names(["Kiln"])
        carry(store, deposed, whole=True)
    deposed.db.close()
