"""A household's privacy budget, and the limits that it joins with."""

from contextlib import closing

import pytest

from coordinator.research.simulation.fleet import enrol
from coordinator.store import FleetStore
from edge_sdk import MeterStore, join
from edge_sdk.core.privacy import YEAR_S, cost_of
from edge_sdk.fleet import joining
from edge_sdk.fleet.budget import Budget, back_up
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.io.store.database import Database
from firmware_bridge.core.errors import Refusal
from tests.fleet_bench import cli

YEARLY, DAY_S = cost_of(8), 86_400


def test_no_year_holds_more_than_the_budget_and_each_charge_lapses_after_one():
    budget = Budget(db := Database(None, 1), 8)
    for day, share in ((0, 0.25), (0.5, 0.25), (100, 0.5)):
        db.set("running_s", day * DAY_S)
        budget.check(0.999 * share * YEARLY)
        budget.charge(share * YEARLY)
    assert budget.summary() == "100% of this year's privacy budget is used (ε = 8.0 of 8)."
    with pytest.raises(Refusal, match=r"sits out .* in about 266 days"):
        budget.check(0.01)
    assert "in about 365 days" in budget.refusal(0.6 * YEARLY) and "a whole year's" in budget.refusal(1.01 * YEARLY)
    db.set("running_s", YEAR_S + 0.4 * DAY_S)
    assert budget.left == 0
    db.set("running_s", YEAR_S + 0.6 * DAY_S)
    assert (budget.left, budget.total) == pytest.approx((YEARLY / 2, YEARLY))
    assert len(db.get("privacy")["charges"]) == 2


def test_the_coordinators_word_only_adds_and_a_wild_one_lapses_too():
    budget = Budget(db := Database(None, 1), 8)
    budget.charge(1.0)
    for told, used in ((0.0, 1.0), (1.5, 1.5), (1.5, 1.5), (1e9, 1.5 + YEARLY)):
        budget.catch_up(told, b"meter")
        assert budget.used == pytest.approx(used)
    db.set("running_s", YEAR_S + 1)
    budget.catch_up(1e9, b"meter")
    assert budget.left == YEARLY


@pytest.mark.parametrize(("same_invite", "left"), [(True, YEARLY - 1), (False, 0)])
def test_a_backup_trusts_only_the_fleet_that_knew_its_original(tmp_path, same_invite, left):
    store = MeterStore(tmp_path / "meter")
    (membership := enrol(FleetStore(), Limits())).save(store)
    restored = Budget(MeterStore(back_up(store, tmp_path / "copy").parent).db, 8)
    assert "as far as this backup knows" in restored.summary()
    restored.catch_up(1.0, membership.invite.meter if same_invite else b"another")
    assert restored.left == pytest.approx(left) and "backup" not in restored.summary()


def test_joining_again_changes_only_the_limits_that_are_given_and_nothing_that_was_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "redeem", lambda *_: None)
    first, elsewhere = (enrol(FleetStore(), Limits(), "mqtt://127.0.0.1").invite.text() for _ in range(2))

    def joined(invite, *options):
        cli("edge-sdk", "join", invite, "--state", tmp_path, *options)
        with closing(MeterStore(tmp_path)) as store:
            Budget(store.db, 8).charge(0.1)
            return Membership.load(store).limits

    assert joined(first) == Limits(3, 86_400, 8, False, False)
    assert joined(first, "--epsilon", 2, "--floor", 5, "--exact-sums") == Limits(5, 86_400, 2, False, True)
    assert joined(first) == Limits(5, 86_400, 2, False, True)
    assert joined(first, "--no-exact-sums", "--share-names", "--epoch-hours", 1) == Limits(5, 3600, 2, True, False)
    join(tmp_path, first)
    assert joined(first, "--exact-sums") == Limits(5, 3600, 2, True, True)
    assert joined(elsewhere, "--leave") == Limits(5, 3600, 2, False, False)
    assert "from 0 to 100" in cli("edge-sdk", "join", elsewhere, "--state", tmp_path, "--epsilon", "inf", ok=False)
    assert Budget(MeterStore(tmp_path).db, 8).used == pytest.approx(0.6)


def test_the_last_of_a_budget_can_be_spent_and_the_summary_says_how_much_is_gone():
    budget = Budget(db := Database(None, 1), 8)
    db.set("running_s", 2.5 * DAY_S)
    for _ in range(2):
        budget.charge(YEARLY / 8)
    assert budget.summary().startswith("25% ") and len(db.get("privacy")["charges"]) == 1
    assert not budget.refusal(budget.left) and "in about 365 days" in budget.refusal(YEARLY)
    budget.charge(YEARLY)
    assert budget.summary().startswith("100% ") and Budget(db, 0).summary().startswith("100% ")


def test_a_backup_of_a_backup_or_of_no_member_keeps_its_mark_as_it_is(tmp_path):
    store = MeterStore(tmp_path / "meter")
    assert "backup" not in Budget(MeterStore(back_up(store, tmp_path / "alone").parent).db, 8).summary()
    (membership := enrol(FleetStore(), Limits())).save(store)
    first = MeterStore(back_up(store, tmp_path / "first").parent)
    (later := enrol(FleetStore(), Limits())).save(first)
    second = Budget(MeterStore(back_up(first, tmp_path / "second").parent).db, 8)
    second.catch_up(0.0, later.invite.meter)
    assert second.left == 0 and later.invite.meter != membership.invite.meter
