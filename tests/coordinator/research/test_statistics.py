import math

import pytest

from coordinator.research.experiment.statistics import Spread, holm, welch


def test_the_interval_is_the_one_that_the_fedcacp_paper_prints():
    step = 1.1 * math.sqrt(9 / 10)  # Ten runs of 93.8 ± 1.1 have the interval [93.01, 94.59].
    spread = Spread.of([93.8 - step, 93.8 + step] * 5)
    assert (spread.mean, spread.deviation) == pytest.approx((93.8, 1.1))
    assert spread.interval == pytest.approx((93.01, 94.59), abs=0.005)


def test_welch_matches_a_case_worked_on_paper():
    # t = 3 / sqrt(2/2 + 2/2) with two degrees of freedom, where p = 1 - t / sqrt(t² + 2).
    first, second = Spread.of([3, 5]), Spread.of([0, 2])
    p_value = 1 - math.sqrt(4.5 / 6.5)
    assert welch(first, second) == pytest.approx(p_value)


def test_welch_does_not_pool_the_variances():
    # One side is constant, so the test is a one-sample test with one degree of freedom: t = 3.
    assert welch(Spread.of([3, 5]), Spread.of([1] * 9)) == pytest.approx(1 - 2 * math.atan(3) / math.pi)


def test_an_interval_is_cut_to_what_the_score_can_be():
    assert Spread.of([0.2, 0.9], most=1).interval == (0, 1)
    assert Spread.of([0.2, 0.9]).interval == pytest.approx((0, 0.55 + 12.706 * 0.35), abs=1e-3)


def test_holm_matches_a_case_worked_on_paper():
    # Rising, they are multiplied by 4, 3, 2 and 1, and none may fall below the one before.
    assert holm([0.04, None, 0.01, 0.03, 0.6]) == pytest.approx([0.09, None, 0.04, 0.09, 0.6])
    assert holm([0.02, 0.02]) == [0.04, 0.04] and holm([0.7, 0.8]) == [1, 1] and holm([None]) == [None]


def test_there_is_no_test_without_variation():
    assert Spread.of([0.5]) == Spread((0.5,), 0.5, None, None)
    assert welch(Spread.of([0.5]), Spread.of([0.1, 0.2])) is None
    assert welch(Spread.of([1, 1]), Spread.of([0.3, 0.3])) is None
