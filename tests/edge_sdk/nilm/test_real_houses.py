"""Two real houses that the separator was not trained on must not fall below what they score today, less a margin."""

import numpy as np
import pytest

from benchmarks.houses import booked, house, matches, stretches


@pytest.mark.parametrize(
    ("name", "taught_floor", "untaught_floor"), [("homes/ampds-summed", 0.78, 0.34), ("homes-fast/redd-1", 0.59, 0.36)]
)
@pytest.mark.slow
def test_the_mean_match_stays_above_its_minimum(data, name, taught_floor, untaught_floor):
    series = house(name, 7 * 86_400)
    taught, untaught = (matches(series, booked(series, labels)) for labels in (stretches(series), []))
    assert np.mean(list(taught.values())) > taught_floor, taught
    assert np.mean(list(untaught.values())) > untaught_floor, untaught
