"""A fleet that commit 367b140 stored opens whole, and goes on. `write_2_fleet.py` shows what is in it."""

import json
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from benchmarks.processes import running, wait_for
from coordinator.config.settings import read_settings
from coordinator.rounds.global_model import GlobalModel
from coordinator.service.broker.embedded import free_port
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from edge_sdk import FleetClient, MeterStore, Profile
from edge_sdk.core.privacy import cost_of
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol.invite import Invite
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.formats.bench import move_broker, unpack

HOMES = ("home0", "home1", "home2")


@pytest.fixture
def site(tmp_path):
    return unpack(Path(__file__).parent / "2" / "fleet.tar.xz", tmp_path)


def dump(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


@pytest.mark.parametrize(
    ("opener", "file", "old"), [(MeterStore, "home0/meter.db", 2), (FleetStore, "fleet/fleet.db", 1)]
)
def test_a_migration_first_copies_the_file_as_it_was(site, opener, file, old):
    before, copy = dump(file := site / file), file.parent / f"backup-format-{old}" / file.name
    opener(file.parent).close()
    assert dump(copy) == before != dump(file) and copy.stat().st_mode & 0o077 == 0


def test_meters_keep_their_limits_models_and_spending(site):
    expected, stores = json.loads((site / "expected.json").read_text()), [MeterStore(site / home) for home in HOMES]
    careful, usual, _ = map(Membership.load, stores)
    assert (careful.limits, usual.limits) == (Limits(2, epsilon=5.0), Limits())
    assert careful.invite == Invite.parse(expected["invite"])
    assert careful.invite.broker == "mqtt://127.0.0.1:1,mqtt://127.0.0.1:2"
    assert [Budget(store.db, 8).used for store in stores] == pytest.approx([cost_of(2) + cost_of(1)] * 3)
    seen = [example.observation for example in observe(simulate_cycles(1, 9))]
    np.testing.assert_allclose(
        Classifier.installed(stores[1]).probabilities(seen), expected["probabilities"], atol=1e-4
    )


def test_the_fleet_keeps_its_rounds_and_the_head_that_it_learnt_through_noise(site):
    expected, store = json.loads((site / "expected.json").read_text()), FleetStore(site / "fleet")
    assert [[entry.method, entry.outcome] for entry in store.rounds.recent(99)] == expected["rounds"]
    assert store.settings.tables["ridge"] == {"epsilon": 1}
    model = GlobalModel("ridge", store, store.settings, Catalogue(store, store.settings))
    np.testing.assert_allclose(model.working_model("harmonics:kernel").arrays["head"][:8], expected["head"], atol=1e-4)


def test_a_settings_file_with_retired_settings_is_read(tmp_path):
    (file := tmp_path / "fleet.toml").write_text(
        "format = 1\n[fleet]\nmin_protocol = 2\ncohorts = 2\n[ridge]\ndelta = 1e-6"
    )
    assert read_settings(file, {}, ()).fleet.cohorts == 2


def test_the_meters_federate_after_upgrading_without_a_new_invite(site):
    port = free_port()
    for home in HOMES:
        move_broker(site / home, port)
    with ExitStack() as stack:
        words = ("--state", site / "fleet", "--listen", f"127.0.0.1:{port}", "--page", "off", "--set", "ridge.rounds=2")
        stack.enter_context(running("fedcoord", "serve", *words, stderr=None))
        stores = [stack.enter_context(closing(MeterStore(site / home))) for home in HOMES]
        fleet, before = stack.enter_context(closing(FleetStore(site / "fleet"))), Budget(stores[0].db, 5).used
        for home in HOMES:
            stack.enter_context(FleetClient(site / home, Profile(), settle_s=0))
        wait_for(lambda: [entry.detail for entry in fleet.rounds.recent(2)] == ["step/harmonics:kernel"] * 2)
        assert {(entry.outcome, entry.counted) for entry in fleet.rounds.recent(2)} == {("complete", 3)}
        assert all(Budget(store.db, 8).used > before for store in stores)
