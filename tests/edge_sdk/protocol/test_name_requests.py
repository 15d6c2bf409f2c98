"""Wanted names: sealed until three homes want one, and recovered from a sum of tables."""

import itertools

import numpy as np
import pytest

from edge_sdk.protocol import name_requests
from edge_sdk.protocol.name_requests import from_table, opened, sealed, table_field, to_table
from edge_sdk.protocol.ring import check_arrays


@pytest.fixture(autouse=True)
def distinct_places(monkeypatch):
    places = itertools.count()
    monkeypatch.setattr(name_requests.secrets, "randbelow", lambda limit: next(places) * 37 % limit)


@pytest.mark.parametrize("name", ["BOX", "ü" * 32])
def test_a_name_opens_with_three_requests_of_one_fleet_and_not_with_two(name):
    sent = [sealed(b"fleet", name) for _ in range(4)]
    assert [opened(sent[:count]) for count in (2, 3, 4)] == [{}, {name: 3}, {name: 4}]
    assert opened([*sent[:2], sealed(b"other", name), sealed(b"fleet", "Kiln")]) == {}
    assert not any(name.encode() in each for each in sent)


def test_spellings_fit_together_and_a_wrong_share_is_looked_past():
    sent = [sealed(b"fleet", name) for name in ("Heat pump", "Kiln", "heatpump", "Kiln", "HEAT_PUMP", "heat pump")]
    sent[0] = sent[0][:11] + bytes(33) + sent[0][44:]
    assert opened(sent) == {"heatpump": 4}


def test_a_name_that_is_not_text_opens_as_nothing():
    class Garbled(str):
        def encode(self):
            return b"\xff"

    assert opened([sealed(b"fleet", Garbled("Kiln")) for _ in range(3)]) == {}


def test_all_requests_are_as_long_as_a_cell_and_a_full_table_is_within_its_bound():
    field, largest = table_field(5), b"\xff" * len(sealed(b"fleet", "a"))
    assert field.shape == (3, 22, 1 + len(largest) // 2) and (field.bound, field.bits) == (3 * 2**16, 20)
    check_arrays({"": field}, {"": to_table([largest] * name_requests.MOST_REQUESTS, field.shape)})


def test_requests_are_peeled_from_a_sum_of_tables_but_not_those_that_share_every_cell():
    shape, sent = table_field(20).shape, [bytes([number]) * len(sealed(b"fleet", "a")) for number in range(1, 41)]
    total = sum(to_table(sent[home::20], shape) for home in range(20))
    assert sorted(from_table(total)) == sent and total[..., 0].sum() == 3 * 40
    assert from_table(to_table([sent[0], sent[0], sent[1]], shape)) == [sent[1]]
    assert len(from_table(np.ones(table_field(0).shape))) <= 36
