import numpy as np
import pytest

from benchmarks.household import fleet_model
from edge_sdk import MeterStore
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation.houses import simulate_cycles


@pytest.mark.slow
def test_the_fleet_calls_a_kind_that_it_has_never_seen_unknown():
    units = [each for each in observe(simulate_cycles(45, seed=1)) if each.appliance != "Microwave"]
    store = MeterStore()
    store.install("model", 1, store.blobs.put(fleet_model([units[house::45] for house in range(45)])))
    recogniser = Recogniser(store, shipped=False)
    named = {True: [], False: []}
    for each in observe(simulate_cycles(20, seed=2)):
        named[each.appliance == "Microwave"].append(bool(recogniser.name(each.observation).appliance))
    assert np.mean(named[True]) < 0.4
    assert np.mean(named[False]) > 0.9
