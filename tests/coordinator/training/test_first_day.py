"""Building and scoring the model that ships."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from coordinator.cli.first_day import first_day
from coordinator.research.shipped import Score, score_elsewhere, score_unseen_houses
from coordinator.training.shipped.fitting import build, fit_prior, left_out_scores
from coordinator.training.shipped.material import RECORDED, Material
from coordinator.training.shipped.measuring import calibrated, narrowed, remeasured
from edge_sdk.core.observation import Observation
from edge_sdk.features.encoders.quantities import STANDARD_COLUMNS, quantity_table, standardised
from edge_sdk.features.signatures import harmonics
from edge_sdk.methods.shipped import OTHER, Guess, ShippedClassifier, shipped_classifier, shipped_prior
from edge_sdk.methods.shipped.prior import read_prior
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.simulation import simulate_cycles
from tests.home_bench import Appliance

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def material(data):
    return Material.gather(data / "plaid-features.csv")


def recorded(material):
    return material.examples[material.kinds == RECORDED].tolist()


def as_row(observation):
    return Observation(quantities={name: harmonics(observation)[name] for name in STANDARD_COLUMNS})


def test_a_row_and_its_waveform_are_remeasured_alike():
    rng, fridge = np.random.default_rng(0), next(e for e in observe(simulate_cycles(1)) if e.appliance == "Fridge")
    means = [
        standardised(quantity_table([remeasured(seen, 230, rng) for _ in range(200)])).mean(axis=0)[:4]
        for seen in (fridge.observation, as_row(fridge.observation))
    ]
    assert means[0] == pytest.approx(means[1], abs=0.2)
    assert (
        means[1][:2] > standardised(quantity_table([fridge.observation]))[0, :2] + 0.1
    ).all()  # Larger, and lagging more.


def test_narrower_pulses_have_more_distortion_and_a_higher_crest():
    row = dict(zip(STANDARD_COLUMNS, (60, -10, 60, 1.8, 0.5, 0.4, 0.37, 0.3, 0.2, 1.5), strict=True))
    after = narrowed(Observation(quantities=row), np.random.default_rng(0)).quantities
    assert after["thd"] > 1.5 and after["i_peak_a"] / after["i_rms_a"] > 3.6 and after["h7_a"] / after["h1_a"] > 0.5
    assert after["h1_a"] == pytest.approx(0.4, rel=0.03)
    smooth = as_row(Appliance(60).seen())
    assert narrowed(smooth, np.random.default_rng(0)) is smooth


def test_a_score_counts_names_that_were_shown():
    guesses = [Guess("Fan", 0.9), Guess("Fan", 0.2), Guess("Fan", 0.6), Guess("Fridge", 0.1)]
    score = Score.of("data", "model", ("Fan", "Fridge", OTHER), ["fan", "fan", "Pump", "Pump"], guesses)
    assert (score.right, score.wrong, score.nameable, score.likeliest_right) == (0.25, 0.25, 0.5, 0.5)
    assert score.shown == {"fan": {"Fan": 1, "": 1}, "Pump": {"Fan": 1, "": 1}}


def test_plaids_resistors_are_in_phase_once_calibrated(material):
    resistors = [e for e in recorded(material) if e.appliance in ("Heater", "Incandescent Light Bulb")]
    rows = [calibrated(example.observation).quantities for example in resistors]
    assert np.quantile([abs(row["q_var"] / row["p_w"]) for row in rows], 0.8) < 0.03


def test_the_files_that_ship_are_what_the_builder_makes(material, tmp_path):
    built = build(material, tmp_path / "new")
    observations = [example.observation for example in material.examples[::20]]
    ours, read, shipped = (
        [guess.confidence for guess in classifier.guess(observations)]
        for classifier in (built, ShippedClassifier.read(tmp_path / "new"), shipped_classifier())
    )
    assert read == pytest.approx(ours, abs=1e-3)
    assert shipped == pytest.approx(ours, abs=1e-3), "run `fedcoord first-day build`; see docs/methods.md"
    assert built.provenance == shipped_classifier().provenance
    exact = fit_prior(material)
    for prior in (read_prior(tmp_path / "new", 120), shipped_prior()):
        assert np.abs(prior.gram - exact.gram).max() < 0.05 and np.abs(prior.cross - exact.cross).max() < 0.05


def test_a_threshold_is_chosen_on_the_scores_of_fits_without_each_house(material):
    prior, own = fit_prior(material), material.take(material.houses == "house07")
    inverse = np.linalg.inv(prior.gram + prior.penalty * np.eye(len(prior.gram)))
    targets = own.appliances[:, None] == np.array(prior.vocabulary)
    scores = left_out_scores(own.x.astype(float), targets, own.weights(120), inverse, prior.cross)
    assert scores == pytest.approx(own.x @ fit_prior(material.without(["house07"])).head.weights, abs=1e-6)


def test_houses_that_were_left_out_are_mostly_named_rightly(material):
    # Four fits on three quarters of the houses. The figure in the docs leaves out one house at a time.
    scores = {(s.data, s.model): s for s in score_unseen_houses(material, folds=4)}
    assert scores["unseen houses", "shipped"].right > 0.68 and scores["unseen houses", "shipped"].wrong < 0.12
    ours, control = (scores["unseen houses, true phase", model] for model in ("shipped", "PLAID only"))
    assert ours.right > control.right and ours.wrong < control.wrong


def test_houses_whose_names_are_spelt_alike_are_both_left_out(material):
    names = {"house07": "1-11", "house08": "11-1"}
    renamed = [replace(each, house=names.get(each.house, each.house)) for each in material.examples]
    alike = replace(material, examples=np.array(renamed, object))
    assert {"1-11", "11-1"} <= set(alike.houses)
    assert not {"1-11", "11-1"} & set(alike.without(["1-11", "11-1"]).houses)


def test_what_is_left_out_leaves_no_trace(material):
    less = material.without(["HOUSE07"], ["washing_machine"])
    prior = fit_prior(less)
    assert "Washing Machine" not in prior.vocabulary and "house07" not in less.houses
    assert "house07" not in prior.provenance.fitted_houses(recorded(material))
    with pytest.raises(SettingError, match="no house 'house7'"):
        material.without(["house7"])
    with pytest.raises(DataError, match="every house"):
        fit_prior(material.without(material.real_houses))


def test_fitted_houses_cannot_be_scored(material, data):
    with pytest.raises(SettingError, match="fitted on PLAID, and so on 52"):
        score_elsewhere(material, [str(data / "plaid-features.csv")])


def test_an_image_alone_gets_fewer_wrong_names_abroad_than_a_fit_on_plaid_alone(data):
    words = ["score", data / "plaid-cycles.npz", data / "hfhad-cycles.npz", "--signature", "vi", "--json"]
    ours, control = json.loads(CliRunner().invoke(first_day, [*map(str, words)], catch_exceptions=False).stdout)
    assert ours["wrong"] < 0.25 < 0.3 < control["wrong"]


@pytest.mark.parametrize(
    ("words", "message"), [(["--same", "Fan"], "THEIRS=OURS"), (["simulated", "--folds", "3"], "cannot go with")]
)
def test_options_that_make_no_sense_are_refused(words, message):
    result = CliRunner().invoke(first_day, ["score", "table.csv", *words])
    assert result.exit_code == 2 and message in result.output
