import itertools

import numpy as np
import pytest

from firmware_bridge import SimulatedHome
from firmware_bridge.core.errors import SettingError
from firmware_bridge.simulation import APPLIANCES
from firmware_bridge.simulation.generation import Generation
from firmware_bridge.simulation.kinds import KINDS


def kwh(home, legs_of):
    joules = sum(float(leg.voltage @ leg.current) for block in home.blocks() for leg in legs_of(block))
    return joules / home.sample_rate / 3.6e6


def test_a_seed_gives_the_home_that_it_gave_in_the_first_release():
    home = SimulatedHome(3, hours=0.4)
    block = next(home.blocks())
    found = (len(APPLIANCES), home.runs[0].on_s, home.runs[0].state.watts, block.voltage[100], block.current[100])
    assert found == pytest.approx((15, 907.0015, 86.1034, -113.8672, -0.08984375), rel=1e-5)


@pytest.mark.parametrize("legs", [1, 2, 3])
def test_the_truth_is_what_the_clamps_measure(legs):
    uses, sun = [("Car Charger", 1, 70), ("Dryer", 5, 40), ("Heat Pump", 9, 50)], Generation(3000, 2000, True, 0)
    home = SimulatedHome(hours=0.02, appliances=(), sample_rate=2000, legs=legs, uses=uses, generation=sun)
    made = kwh(home, lambda block: block.generators)
    assert made > 0.02
    assert kwh(home, lambda block: block.legs) + made == pytest.approx(sum(home.energy_kwh().values()), rel=0.015)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_same_samples_at_each_call(kind):
    home = SimulatedHome.of_kind(kind)
    first, again = ([block.current for block in itertools.islice(home.blocks(), 2)] for _ in range(2))
    assert np.array_equal(first, again) and {run.appliance for run in home.runs} == set(home.appliances)


def test_an_unknown_kind_is_refused_with_the_choices():
    with pytest.raises(SettingError, match="heat-pump"):
        SimulatedHome.of_kind("castle")
