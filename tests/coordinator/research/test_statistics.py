import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from coordinator import Plan, run_experiment
from coordinator.research.experiment import text
from coordinator.research.experiment.statistics import Spread, holm, paired_p

ROWS = {"all": {"method": "ridge", "baseline": "central"}, "one": {"method": "ridge", "baseline": "local"}}
PLAN = Plan(method=tuple(ROWS), variant=ROWS, signature=("harmonics",), encoder=("raw",), seeds=2)


def by_house(scores, seeds=(0, 0)):
    scores = np.array(scores)
    return Spread.of(scores.mean() + seeds, 1.0, (scores.sum() - scores) / (len(scores) - 1))


def table_of(path, seed, houses=6, told=0.0, **plan):
    """Each house has a few appliances, seen several times. Only the `told` part of a label shows in its features."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=(houses, 24))
    x = np.repeat(rng.normal(size=(houses, 6, 4)), 4, axis=1) + rng.normal(0, 0.1, (houses, 24, 4))
    if told:
        labels = (labels % 2 + np.arange(houses)[:, None]) % 4  # No house has every appliance.
        x += told * np.eye(4)[labels]
    lines = (f"h{h},{'abcd'[labels[h, n]]},{','.join(map(str, x[h, n]))}" for h, n in np.ndindex(labels.shape))
    path.write_text("\n".join(["house,appliance,first,second,third,fourth", *lines]))
    return next(run_experiment(path, [replace(PLAN, **{"split": "leave-house-out"} | plan)]))


@pytest.mark.slow
def test_random_labels_are_seldom_significant(tmp_path):
    tables = [table_of(tmp_path / "table.csv", seed, houses=5) for seed in range(60)]
    # An honest test passes both limits with a chance above 0.999, whatever the seeds.
    assert sum(table.pairs()[0].significant for table in tables) <= 10
    intervals = [table.spreads("accuracy")["all"].interval for table in tables]
    assert sum(low <= 1 / 4 <= high for low, high in intervals) >= 50


def test_a_real_lead_is_significant_and_a_curve_starts_at_the_first_model(tmp_path):
    table = table_of(tmp_path / "table.csv", 0, told=8.0)
    assert text.verdict(table).endswith("The lead over one is significant.") and table.resampled == "houses"
    assert table.results[0].curve_from == 2 and table.results[0].curve[0].mean > 0.9


def test_a_single_house_is_resampled_by_its_recordings(tmp_path):
    table = table_of(tmp_path / "table.csv", 0, houses=1, split="iid", meters=4, test_share=0.5)
    assert "other recordings" in text.legend(table) and table.pairs()[0].p is not None


def test_where_seeds_agree_it_is_students_paired_test_over_the_houses():
    first, second = [0.9, 0.5, 0.7, 0.4], [0.8, 0.45, 0.55, 0.35]
    assert paired_p(by_house(first), by_house(second)) == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert by_house(first).interval == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())


def test_where_houses_agree_the_interval_is_the_one_that_the_fedcacp_paper_prints():
    step = 0.011 * math.sqrt(9 / 10)  # Ten runs of 93.8 ± 1.1 have the interval [93.01, 94.59].
    assert by_house([0.938] * 3, [-step, step] * 5).interval == pytest.approx((0.9301, 0.9459), abs=5e-5)


def test_an_interval_is_cut_to_what_the_score_can_be():
    assert by_house([0.2, 0.9]).interval == (0, 1)


def test_holm_matches_a_case_worked_on_paper():
    # Rising, they are multiplied by 4, 3, 2 and 1, and none may fall below the one before.
    assert holm([0.04, None, 0.01, 0.03, 0.6]) == pytest.approx([0.09, None, 0.04, 0.09, 0.6])
    assert holm([0.02, 0.02]) == [0.04, 0.04] and holm([0.7, 0.8]) == [1, 1] and holm([None]) == [None]


def test_there_is_no_test_without_variation():
    assert Spread.of([0.5]) == Spread((0.5,), 0.5, None, None)
    assert paired_p(by_house([0.5, 0.6], [0]), by_house([0.1, 0.3], [0])) is None
    assert paired_p(Spread.of([0.5, 0.6], 1, [0.0]), Spread.of([0.1, 0.3], 1, [0.0])) is None
    assert paired_p(by_house([1, 1]), by_house([0.3, 0.3])) is None
