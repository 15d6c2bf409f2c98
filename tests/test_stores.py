"""State folders under a full disk, damage, and later releases."""

import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.processes import command
from coordinator.store import FleetStore
from edge_sdk import Meter, MeterStore
from edge_sdk.io.store.database import sole_use
from firmware_bridge.core.errors import StoreError
from tests.fleet_bench import cli

FROZEN = Path(__file__).with_name("formats") / "1"


@pytest.fixture
def frozen(tmp_path):
    return Path(shutil.copytree(FROZEN, tmp_path / "frozen", ignore=shutil.ignore_patterns("*.xz")))


@pytest.mark.parametrize(("program", "file"), [("edge-sdk", "meter.db"), ("fedcoord", "fleet.db")])
class TestEitherStore:
    def test_a_backup_serves_as_the_state(self, frozen, tmp_path, program, file):
        cli(program, "backup", tmp_path / "copy", "--state", frozen)
        copied, kept = (
            cli(program, "status", "--state", each).replace(str(each), "") for each in (tmp_path / "copy", frozen)
        )
        assert copied.replace(", as far as this backup knows", "") == kept
        assert (tmp_path / "copy" / file).stat().st_mode & 0o077 == 0
        assert "exists already" in cli(program, "backup", tmp_path / "copy", "--state", frozen, ok=False)

    def test_a_later_format_is_refused(self, frozen, program, file):
        with closing(sqlite3.connect(frozen / file)) as db:
            db.execute("PRAGMA user_version = 99")
        assert "upgrade" in cli(program, "status", "--state", frozen, ok=False)

    @pytest.mark.parametrize("start", [0, 8192])
    def test_damage_is_reported_and_the_file_left_as_it_is(self, frozen, program, file, start):
        damaged = bytearray((frozen / file).read_bytes())
        damaged[start : start + 20_000] = b"\xff" * 20_000
        (frozen / file).write_bytes(damaged)
        words = ("serve",) if program == "fedcoord" else ("run", "--source", "simulated:1")
        assert "restore a backup" in cli(program, *words, "--state", frozen, ok=False)
        assert (frozen / file).read_bytes() == damaged


def test_a_full_disk_gives_a_message_and_loses_nothing(frozen):
    limit = (frozen / "meter.db").stat().st_size + 60_000
    run = subprocess.run(
        command("edge-sdk", "run", "--source", "simulated:1", "--state", frozen, "--page", "off", "--once"),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert run.returncode == 1 and "nothing stored so far is lost" in run.stderr and "Traceback" not in run.stderr
    store = MeterStore(frozen)
    store.db.check()
    assert Meter(store).history.appliances()["Kühlschrank"] == 1


def test_a_write_that_does_not_fit_leaves_no_part_of_itself(tmp_path):
    store = FleetStore(tmp_path)
    store.db.execute(f"PRAGMA max_page_count = {store.db.one('PRAGMA page_count') + 100}")
    with pytest.raises(StoreError, match="free some space"):
        store.blobs.put(bytes(2_000_000))
    assert store.db.one("SELECT count(*) FROM pieces") == 0 and store.roster.invite("still works", 1)


def test_two_processes_cannot_share_a_folder(tmp_path):
    with sole_use(tmp_path):
        run = subprocess.run(
            command("edge-sdk", "run", "--source", "simulated:1", "--state", tmp_path), capture_output=True
        )
    assert b"is in use by process" in run.stderr
