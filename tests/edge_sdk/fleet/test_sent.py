"""The meter's own record of what it has sent to exact sums."""

from dataclasses import replace

import pytest

from edge_sdk.core.model import ModelHeader
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.fleet.ledger import Ledger, Spending, epoch_of
from edge_sdk.fleet.membership import Limits
from edge_sdk.io.store.database import Database
from edge_sdk.protocol.graph import Graph
from edge_sdk.protocol.holding import Holding
from edge_sdk.protocol.messages import SumMessage

HELD = Holding(Graph(3, 3, 2), 0, 3, (True,) * 3, (b"a", b"", b"c"))
FIRST, SECOND, THIRD = SumMessage(b"1", "a"), SumMessage(b"1", "b"), SumMessage(b"2", "a")


def ledger_with(**limits):
    return Ledger(Database(None, 1), Limits(**limits))


def test_another_feature_map_is_another_epoch():
    header = ModelHeader("ridge", {}, (), FeatureSpec("harmonics", "raw"), epoch="one")
    others = replace(header, epoch="two"), replace(header, features=FeatureSpec("vi", "raw"))
    assert len({*map(epoch_of, (header, replace(header, vocabulary=("a",)), *others))}) == 3


@pytest.mark.parametrize(
    ("committed", "spent", "left"), [(False, False, {3}), (False, True, {1, 2, 3}), (True, False, {1, 2, 3})]
)
def test_examples_are_freed_only_if_neither_end_has_seen_them_on_a_survivor_list(committed, spent, left):
    ledger = ledger_with()
    ledger.open(FIRST, HELD, Spending("e", (1, 2), begins_epoch=True))
    ledger.open(SECOND, HELD, Spending("e", (3,), begins_epoch=True))
    ledger.open(THIRD, HELD, Spending("other", (4,), begins_epoch=True))
    assert ledger.sent("e") == {1, 2, 3}
    if committed:
        ledger.commit(FIRST, bound := replace(HELD, survivors=b"\xe0"))
        assert ledger.holdings() == {FIRST: bound, SECOND: HELD, THIRD: HELD}
    ledger.settle(FIRST, spent)
    assert (ledger.sent("e"), ledger.sent("other")) == (left, {4}) and ledger.holdings().keys() == {SECOND, THIRD}


def test_entries_are_kept_by_epoch_kind_and_round():
    ledger = ledger_with()
    entries = [("e", "tally/9", (1, 2)), ("e", "tally/10", (3,)), ("e", "delivery/9", (4,)), ("f", "tally/9", (5,))]
    for number, (epoch, entry, examples) in enumerate(entries):
        ledger.open(SumMessage(bytes([number]), "a"), HELD, Spending(epoch, examples, entry=entry))
    assert ledger.entries("e", "tally") == {9: {1, 2}, 10: {3}} and ledger.sent("e") == set()


def test_a_new_epoch_waits_for_running_time_since_examples_were_first_sent_in_the_last():
    ledger = ledger_with(epoch_interval_s=100.0)
    ledger.open(SumMessage(b"0", "a"), HELD, Spending("free", (1,)))
    assert ledger.epoch_wait_s("e") == 0
    ledger.open(FIRST, HELD, Spending("e", (1,), begins_epoch=True))
    assert ledger.epoch_wait_s("f") == 100
    for seconds in (10, 20):
        ledger.add_running_time(seconds)
    ledger.open(SECOND, HELD, Spending("e", (2,), begins_epoch=True))
    assert (ledger.epoch_wait_s("e"), ledger.epoch_wait_s("f")) == (0, 70)
    ledger.add_running_time(80)
    assert ledger.epoch_wait_s("f") == 0
    ledger.open(THIRD, HELD, Spending("f", (1,), begins_epoch=True))
    assert ledger.epoch_wait_s("e") == 100
