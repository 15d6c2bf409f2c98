"""Arrays as fixed-point integers."""

import numpy as np
import pytest

from edge_sdk.core.sums import Field
from edge_sdk.protocol.messages import MAX_BLOB_BYTES
from edge_sdk.protocol.ring import OutOfBounds, Ring, check_arrays, check_layout
from tests.sum_bench import rejected

LAYOUT = {"b": Field((2, 2), 3.0), "a": Field((1,), 1000.0), "c": Field((0,), 1.0), "d": Field((), 1.0)}
ARRAYS = {"b": np.array([[3.0, -3], [0.5, 0]]), "a": np.array([-1000.0]), "c": np.zeros(0), "d": np.array(0.25)}


@pytest.mark.parametrize(
    ("bits", "cohort", "width"), [(1, 3, 4), (20, 2047, 4), (20, 2048, 5), (29, 3, 4), (30, 3, 5), (44, 100_000, 8)]
)
def test_a_value_takes_the_fewest_bytes_that_hold_the_cohorts_sum(bits, cohort, width):
    ring = Ring({"a": Field((3,), 1.0, bits)}, cohort)
    assert (ring.width, ring.size, len(ring.pack(ring.zeros()))) == (width, 5 * width, 5 * width)


@pytest.mark.parametrize("bits", [20, 30, 40, 44])
@pytest.mark.parametrize("cohort", [1, 4, 7, 2000])
def test_a_whole_cohort_at_its_bounds_adds_up_exactly(bits, cohort):
    ring = Ring({name: Field(field.shape, field.bound, bits) for name, field in LAYOUT.items()}, cohort)
    ring.add_mask(mask := ring.zeros(), b"s" * 32)
    total = (ring.unpack(ring.pack(ring.encode(ARRAYS) + mask)) - mask) * ring.zeros().dtype.type(cohort)
    assert {n: a.tolist() for n, a in ring.decode(total, cohort).items()} == {
        name: (cohort * array).tolist() for name, array in ARRAYS.items()
    }


def test_values_travel_in_the_order_of_their_names_before_a_checksum_and_a_one():
    ring = Ring({"b": Field((1,), 1.0, 20), "a": Field((2,), 4.0, 20)}, 4)
    vector = ring.encode({"a": np.array([1.0, 3 * 2.0**-28], np.float32), "b": np.array([0.5])})
    assert vector.tolist() == [2**26, 1, 2**27, 2**26 + 1 + 2**27, 1]


def test_the_widest_ring_keeps_to_what_a_float_holds():
    assert Ring({"a": Field((1,), 1.0, 44)}, 2048).encode({"a": np.ones(1)})[0] == 2**51


@pytest.mark.parametrize("bits", [20, 36])
def test_a_sum_that_its_meters_cannot_have_made_is_refused(bits):
    ring = Ring({"a": Field((2,), 1.0, bits)}, 9)
    one = ring.encode({"a": np.array([1.0, 0])})
    for at in range(4):
        with pytest.raises(OutOfBounds, match="checksum"):
            ring.decode(one + (np.arange(4) == at).astype(one.dtype), 1)
    with pytest.raises(OutOfBounds, match="beyond what 2 meters"):
        ring.decode(one + ring.encode({"a": np.array([1.001, 0])}), 2)


def test_a_value_that_rounds_up_past_its_bound_is_still_accepted():
    bound = 1 - 2.0**-40
    ring = Ring({"a": Field((1,), bound, 20)}, 3)
    assert ring.decode(ring.encode({"a": np.array([bound])}), 1)["a"] == [1.0]


@pytest.mark.parametrize(
    "field",
    [
        Field((1,), 1e-30),
        Field((1,), 1e30),
        Field((1,), np.nan),
        Field((1,), 1.0, 0),
        Field((1,), 1.0, 45),
        Field((2, -1), 1.0),
    ],
)
def test_an_impossible_field_is_refused(field):
    with rejected("malformed", "'odd'"):
        check_layout(LAYOUT | {"odd": field})


def test_a_layout_is_refused_when_empty_or_one_value_too_large():
    largest = {"a": Field((MAX_BLOB_BYTES // 8, 2), 0.5, 1), "b": Field((0,), 1e29, 44)}
    check_layout(largest)
    check_layout(LAYOUT)
    for layout in ({}, largest | {"c": Field((), 1.0)}):
        with rejected("oversized"):
            check_layout(layout)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"e": np.zeros(1)}, "not asked for"),
        ({"b": np.zeros(4)}, "has shape"),
        ({"a": np.array([-1000.1])}, "bound of 1000"),
        ({"a": np.array([np.nan])}, "bound of 1000"),
    ],
)
def test_arrays_that_do_not_fill_the_layout_are_refused(change, why):
    check_arrays(LAYOUT, ARRAYS)
    check_arrays({"small": Field((1,), 0.5)}, {"small": np.array([0.5])})
    with pytest.raises(OutOfBounds, match=why):
        check_arrays(LAYOUT, ARRAYS | change)
