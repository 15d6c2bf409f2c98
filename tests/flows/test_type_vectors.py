"""Meters of watts in a served fleet that has chosen the method `separator`."""

from contextlib import closing

import numpy as np
import pytest

from benchmarks.processes import wait_for
from edge_sdk import Meter, MeterStore
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.separator.method import SHIFT
from edge_sdk.methods.separator.types import TYPES
from tests.home_bench import NOON_S, house

pytestmark = pytest.mark.slow


def test_labels_move_their_types_vector_alone_and_a_meter_books_with_it(site):
    watts = house(1)
    rows = map("{},{},{}\n".format, NOON_S + 10 * np.arange(8640), sum(watts.values()), watts["kettle"])
    (file := site.folder / "house.csv").write_text("time,aggregate,kettle\n" + "".join(rows))
    site.serve('methods.power="separator"', "separator.rounds=1", "fleet.start_meters=3")
    for name in ("one", "two", "three"):
        site.join(name)
        site.run(name, file)
    with closing(MeterStore(site.folder / "one")) as store:
        shift = wait_for(lambda: Classifier.installed(store)).learner.arrays[SHIFT]
        after = Meter(store).estimates.appliances()
    kettle, before = TYPES.index("kettle"), Meter(MeterStore()).estimates.appliances()
    assert shift[kettle] == pytest.approx(after.summaries().x[0] / 4, abs=0.01) and np.abs(shift[kettle]).max() > 0.1
    assert np.abs(np.delete(shift, kettle, axis=0)).max() < 1e-3 and after.vectors_digest != before.vectors_digest
