"""The shipped model as a meter's last opinion."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.household import fleet_model
from edge_sdk import MeterStore
from edge_sdk.core.observation import Labelled
from edge_sdk.methods.shipped import ShippedClassifier
from edge_sdk.nilm.naming import recogniser as recogniser_module
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.nilm.naming.recogniser import taught as taught_scores
from edge_sdk.nilm.naming.similarity import SAME_UNIT, distance
from edge_sdk.sensing.replay import observe
from firmware_bridge import SimulatedHome
from firmware_bridge.simulation import simulate_cycles
from tests.home_bench import KETTLE, meter_on


@pytest.fixture(scope="module")
def units():
    return observe(simulate_cycles(12, seed=3))


@pytest.fixture(scope="module")
def microwave(units):
    return next(each.observation for each in units if each.appliance == "Microwave")


def scaled(observation, factor):
    return replace(observation, current=factor * observation.current)


def said(store, observation):
    naming = Recogniser(store).name(observation)
    return (naming.appliance, naming.by) if naming.appliance else None


def taught(observation, name):
    store = MeterStore()
    store.examples.add(observation, name, taught=True)
    return store


def test_a_new_meter_guesses_unless_told_not_to(microwave):
    assert said(MeterStore(), microwave) == ("Microwave", "shipped")
    assert not Recogniser(MeterStore(), shipped=False).name(microwave).appliance


def test_an_example_outranks_a_guess(microwave):
    assert said(taught(microwave, "Oven"), microwave) == ("Oven", "example")


@pytest.mark.slow
def test_a_fleet_outranks_a_guess(units, microwave):
    renamed = [Labelled(e.observation, e.appliance.replace("Microwave", "Magnetron")) for e in units]
    store = MeterStore()
    store.install("model", 1, store.blobs.put(fleet_model([renamed[house::11] for house in range(11)] * 4)))
    assert said(store, microwave) == ("Magnetron", "model")


def test_a_guess_takes_nothing_that_may_be_a_taught_appliance(microwave):
    near, far = scaled(microwave, 1.55), scaled(microwave, 4)
    assert SAME_UNIT < distance(near, microwave) < 2 * SAME_UNIT < distance(far, microwave)
    assert said(taught(near, "Oven"), microwave) is None
    assert said(taught(far, "Oven"), microwave) == ("Microwave", "shipped")


def test_an_example_makes_its_name_likelier_nearby_and_less_likely_far_off():
    unsure, barely_sure = {"Fan": 0.4}, {"Fan": 0.52}
    assert taught_scores(unsure, {"Fan": 2 * SAME_UNIT})["Fan"] > 0.5
    assert taught_scores(barely_sure, {"Fan": 20 * SAME_UNIT})["Fan"] < 0.5


def test_a_guess_goes_to_the_households_spelling_of_its_name(microwave):
    assert said(taught(scaled(microwave, 1.55), "microwave"), microwave) == ("microwave", "shipped")


def test_a_guess_does_not_keep_a_step_from_being_corrected_into_a_taught_one(units, microwave):
    laptop = next(each.observation for each in units if each.appliance == "Laptop")
    supply = scaled(laptop, 0.8 * microwave.current.std() / laptop.current.std())
    own = replace(microwave, current=microwave.current + 0.5 * supply.current)
    recogniser = Recogniser(taught(own, "Oven"))
    assert recogniser.name(microwave).by == "shipped"
    assert recogniser.name(recogniser.beside(microwave, [supply])).appliance == "Oven"


def test_a_damaged_file_costs_only_the_guesses(microwave, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(recogniser_module, "shipped_classifier", lambda: ShippedClassifier.read(tmp_path))
    recogniser = Recogniser(taught(KETTLE.seen(), "Kettle"))
    assert [recogniser.name(seen).appliance for seen in (microwave, microwave, KETTLE.seen())] == ["", "", "Kettle"]
    assert caplog.text.count("install edge-sdk again") == 1


class Cooking:
    """A simulated home's microwave, run twice."""

    sample_rate, played_s = 4000.0, 0.0

    def blocks(self):
        for block in SimulatedHome(1).lesson("Microwave", takes=2).blocks():
            self.played_s += len(block.voltage) / self.sample_rate
            yield block


@pytest.fixture
def cooked():
    meter = meter_on(MeterStore(), source := Cooking())
    entries = [switching.entry for switching in meter.watch(source)]
    assert [entry.appliance for entry in entries] == ["Microwave"] * 4 and entries[0].by == "shipped"
    return meter, entries[0].id


def test_a_guess_books_energy_but_teaches_nothing_and_a_label_takes_it_all(cooked):
    meter, first = cooked
    (guessed_kwh,) = meter.ledger.lifetime().appliances.values()
    assert guessed_kwh > 0 and not meter.store.examples.labels()
    meter.labels.event(first, "Oven")
    after = meter.ledger.lifetime().appliances
    assert np.allclose([after["Oven"], after.get("Microwave", 0)], [guessed_kwh, 0])


def test_guesses_follow_a_rename_and_stop_once_forgotten(cooked, microwave):
    meter, _ = cooked
    meter.labels.rename("Microwave", "Kitchen")
    assert said(meter.store, microwave) == ("Kitchen", "shipped")
    meter.labels.forget("Kitchen")
    assert said(meter.store, microwave) is None
