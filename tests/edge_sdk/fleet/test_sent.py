"""The meter's own record of what it has sent to exact sums."""

from dataclasses import replace

import pytest

from edge_sdk.core.model import ModelHeader
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.fleet.membership import Limits
from edge_sdk.fleet.sent import SentRecord, Spending, epoch_of
from edge_sdk.io.store.database import Database
from edge_sdk.protocol.graph import Graph
from edge_sdk.protocol.holding import Holding
from edge_sdk.protocol.messages import SumMessage

HELD = Holding(Graph(3, 3, 2), 0, 3, (True,) * 3, (b"a", b"", b"c"))
FIRST, SECOND, THIRD = SumMessage(b"1", "a"), SumMessage(b"1", "b"), SumMessage(b"2", "a")


def record_with(**limits):
    return SentRecord(Database(None, 1), Limits(**limits))


def test_another_feature_map_is_another_epoch():
    header = ModelHeader("ridge", {}, (), FeatureSpec("harmonics", "raw"), epoch="one")
    others = replace(header, epoch="two"), replace(header, features=FeatureSpec("vi", "raw"))
    assert len({*map(epoch_of, (header, replace(header, vocabulary=("a",)), *others))}) == 3


@pytest.mark.parametrize(
    ("committed", "spent", "left"), [(False, False, {3}), (False, True, {1, 2, 3}), (True, False, {1, 2, 3})]
)
def test_examples_are_freed_only_if_neither_end_has_seen_them_on_a_survivor_list(committed, spent, left):
    record = record_with()
    record.open(FIRST, HELD, Spending("e", (1, 2), begins_epoch=True))
    record.open(SECOND, HELD, Spending("e", (3,), begins_epoch=True))
    record.open(THIRD, HELD, Spending("other", (4,), begins_epoch=True))
    assert record.sent("e") == {1, 2, 3}
    if committed:
        record.commit(FIRST, bound := replace(HELD, survivors=b"\xe0"))
        assert record.holdings() == {FIRST: bound, SECOND: HELD, THIRD: HELD}
    record.settle(FIRST, spent)
    assert (record.sent("e"), record.sent("other")) == (left, {4}) and record.holdings().keys() == {SECOND, THIRD}


def test_entries_are_kept_by_epoch_kind_and_round():
    record = record_with()
    entries = [("e", "tally/9", (1, 2)), ("e", "tally/10", (3,)), ("e", "delivery/9", (4,)), ("f", "tally/9", (5,))]
    for number, (epoch, entry, examples) in enumerate(entries):
        record.open(SumMessage(bytes([number]), "a"), HELD, Spending(epoch, examples, entry=entry))
    assert record.entries("e", "tally") == {9: {1, 2}, 10: {3}} and record.sent("e") == set()


def test_a_new_epoch_waits_for_running_time_since_examples_were_first_sent_in_the_last():
    record = record_with(epoch_interval_s=100.0)
    record.open(SumMessage(b"0", "a"), HELD, Spending("free", (1,)))
    assert record.epoch_wait_s("e") == 0
    record.open(FIRST, HELD, Spending("e", (1,), begins_epoch=True))
    assert record.epoch_wait_s("f") == 100
    for seconds in (10, 20):
        record.add_running_time(seconds)
    record.open(SECOND, HELD, Spending("e", (2,), begins_epoch=True))
    assert (record.epoch_wait_s("e"), record.epoch_wait_s("f")) == (0, 70)
    record.add_running_time(80)
    assert record.epoch_wait_s("f") == 0
    record.open(THIRD, HELD, Spending("f", (1,), begins_epoch=True))
    assert record.epoch_wait_s("e") == 100
