"""The files that ship, as a meter and a coordinator read them."""

from dataclasses import replace

import numpy as np
import pytest

from edge_sdk.core.observation import Labelled, Observation
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.features.encoders.quantities import STANDARD_COLUMNS, quantity_spec
from edge_sdk.methods.shipped import (
    FOLDER,
    OTHER,
    SUPPLIES,
    ShippedClassifier,
    shipped_classifier,
    shipped_prior,
    shipped_priors,
)
from edge_sdk.methods.shipped.classifier import supply_of, sureness
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.datasets import open_dataset
from firmware_bridge.simulation import simulate_cycles
from tests.home_bench import FRIDGE, Appliance


def shown(observations):
    return [guess.appliance for guess in shipped_classifier().guess(observations)]


def test_sureness_is_the_score_plus_its_lead():
    scores = np.array([[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]])
    assert sureness(scores, scores.argmax(axis=1)) == pytest.approx([1.2, 0.6])
    assert sureness(scores, np.array([1, 2])) == pytest.approx([-0.3, 0.3])


@pytest.mark.parametrize(("volts", "supply"), [(100, 120), (127, 120), (175, 230), (240, 230), (12, 230), (0, 230)])
def test_only_a_plausible_low_voltage_gets_the_bolder_head(volts, supply):
    seen = FRIDGE.seen()
    assert supply_of(replace(seen, voltage=seen.voltage * volts / 230)) == supply


def test_simulated_units_at_230_volts_are_named_rightly_far_more_often_than_wrongly():
    units = observe(simulate_cycles(10, seed=5))
    names, truths = np.array(shown([u.observation for u in units])), np.array([u.appliance for u in units])
    assert np.mean(names == truths) > 0.35
    assert np.mean((names != truths) & (names != "")) < 0.1


def test_real_appliances_at_50_hertz_keep_the_scores_in_the_docs(data):
    for name, least_right, most_wrong in (("switching", 0.35, 0.15), ("hfhad-cycles.npz", 0, 0.2)):
        examples = [example for example in observe(open_dataset(data / name)) if example.appliance]
        names, truths = np.array(shown([e.observation for e in examples])), np.array([e.appliance for e in examples])
        assert np.mean(names == truths) >= least_right and np.mean((names != truths) & (names != "")) <= most_wrong


def test_no_heating_element_is_named_at_230_volts():
    elements = [Appliance(w, lag, third) for w in (400, 1000, 2200) for lag in (-0.05, 0) for third in (0, 0.03)]
    assert not any(shown([element.seen() for element in elements]))


def test_what_it_cannot_read_is_unknown():
    seen = FRIDGE.seen()
    odd = [
        Observation(),
        Observation(quantities={"p_w": 100.0}),
        Observation(quantities=dict.fromkeys(STANDARD_COLUMNS, 0.0)),
        Observation(quantities=dict.fromkeys(STANDARD_COLUMNS, np.nan)),
        replace(seen, current=0 * seen.current),
        replace(seen, current=-seen.current),
    ]
    assert shown(odd) == [""] * len(odd) and shown([]) == []


@pytest.mark.parametrize("supply", SUPPLIES)
@pytest.mark.parametrize("features", [blocks_spec(), quantity_spec("kernel", [])], ids=lambda spec: spec.signature)
def test_a_prior_is_ridge_regression_on_the_map_that_it_is_asked_for(supply, features):
    prior = shipped_priors(supply, features)
    assert prior.features == features and prior.vocabulary[-1] == OTHER
    head = np.linalg.solve(prior.gram + prior.penalty * np.eye(len(prior.gram)), prior.cross)
    assert head == pytest.approx(prior.head.weights, abs=1e-6)
    assert np.linalg.eigvalsh(prior.gram)[0] > -0.1 * prior.penalty
    assert 0.5 * prior.mass.sum() < np.trace(prior.gram) <= prior.mass.sum()


def test_the_default_prior_has_the_shipped_head_and_other_maps_have_none():
    assert np.array_equal(shipped_prior(230).head.weights, shipped_classifier().heads[230].weights)
    for features in (quantity_spec("raw", []), quantity_spec("kernel", [], seed=1), blocks_spec(b"another encoder")):
        assert shipped_priors(120, features) is None


def test_an_unknown_supply_and_a_damaged_file_are_refused(tmp_path):
    with pytest.raises(SettingError, match="120 or 230 volts, not 110"):
        shipped_prior(110)
    (tmp_path / "waveforms.model").write_bytes((FOLDER / "waveforms.model").read_bytes()[:1000])
    with pytest.raises(DataError, match=r"waveforms\.model cannot be read"):
        ShippedClassifier.read(tmp_path)


def test_the_guard_knows_fitted_houses_under_other_names_and_after_rounding(data):
    provenance, table = shipped_classifier().provenance, observe(open_dataset(data / "plaid-features.csv"))
    assert provenance.fitted_houses(table) == list(provenance.houses) and len(provenance.houses) == 52

    def copied(example, house, change):
        quantities = {name: change(value) for name, value in example.observation.quantities.items()}
        return Labelled(Observation(quantities=quantities), example.appliance, house)

    own = [example for example in table if example.house == "house07"]
    rounded = [copied(example, "mine", lambda value: round(value, 4)) for example in own]
    different = [copied(example, "house07", lambda value: 1.1 * value) for example in own]
    assert provenance.fitted_houses(rounded + different) == ["mine"]
    with pytest.raises(SettingError, match=r"fitted on PLAID.*\(mine\)"):
        provenance.require_unseen(rounded)


def test_the_guard_refuses_plaids_waveforms_and_no_others(data):
    provenance = shipped_classifier().provenance
    provenance.require_unseen(observe(simulate_cycles(1)))
    for name in ("plaid/2014/2.csv", "plaid-cycles.npz"):
        with pytest.raises(SettingError, match="fitted on PLAID"):
            provenance.require_unseen(observe(open_dataset(data / name)))
