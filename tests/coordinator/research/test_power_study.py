import numpy as np
import pytest

from coordinator.research.experiment.plan import Plan
from coordinator.research.experiment.power import PowerStudy
from coordinator.research.experiment.study import Trial
from firmware_bridge.core.recorded import PowerSeries, PowerSet

pytest.importorskip("torch")

MINUTES = np.arange(600)
WATTS = {"fridge": 90.0 * (MINUTES % 40 < 20), "kettle": 2000.0 * (MINUTES % 100 < 5)}


def houses(*submeters):
    total_w, watts = sum(WATTS.values()).astype("f4"), {name: each.astype("f4") for name, each in WATTS.items()}
    return PowerSet(
        "houses",
        tuple(
            PowerSeries(
                house=f"h{n}",
                start_s=0.0,
                period_s=60.0,
                aggregate_w=total_w,
                appliances_w={name: watts[name] for name in names},
            )
            for n, names in enumerate(submeters)
        ),
    )


@pytest.mark.slow
def test_a_house_alone_is_not_scored_on_an_appliance_that_it_never_metered():
    settings = {"fedtp": {"rounds": 1, "steps": 1, "channels": 2, "batch_size": 2}}
    plan = Plan(method=("local",), appliances=tuple(WATTS), settings=settings)
    study = PowerStudy(houses(["fridge", "kettle"], ["fridge"]), plan, houses(["fridge", "kettle"]))
    counts = study.run(Trial(study.entries[0], 0)).counts
    assert [counts[f"test h0/{name}"][:4].sum() for name in WATTS] == [2 * len(MINUTES), len(MINUTES)]
    assert f"always says ON has an F1 of {(2 / 3 + 0.1 / 1.05) / 2:.3f}" in study.notes[-1]
