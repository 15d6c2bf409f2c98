from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from coordinator.research.experiment.plan_files import read_plans
from coordinator.research.simulation.embedded import Holder
from coordinator.research.simulation.plain import PlainFleet
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.methods import configured
from edge_sdk.methods.base import Examples, Fleet, Group, Local
from edge_sdk.methods.fedtp.settings import FedTPSettings
from edge_sdk.methods.fedtp.validation import Plateau, Validation, split

torch = pytest.importorskip("torch")

MINUTES = np.arange(2304)
FRIDGE_W = (90.0 * (MINUTES % 55 < 20)).astype("f4")
HOUSE = Examples(150 + FRIDGE_W, FRIDGE_W[:, None])
SMALL = {"appliances": ["fridge"], "channels": 2, "window": 128, "batch_size": 4, "steps": 2}


def as_written():
    (plan,) = read_plans(Path(__file__).parents[3] / "examples/fedtp.toml", {}, only=["unseen"])
    return next(entry.settings for entry in plan.entries("fedtp") if entry.name == "paper")


def fleet_of(encoder):
    profile = Profile("power", encoder)
    return Fleet((), {profile.group: Group(profile, FeatureSpec("power", encoder), (1,), lambda: np.empty(0))})


def test_the_schedule_is_torchs_and_lasts_until_the_rounds_begin_again():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    theirs, kept = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, patience=3), None
    for round_, loss in enumerate(np.random.default_rng(0).random(30) + np.linspace(1, 0, 30)):
        ours = Plateau.resumed(kept, round_)
        ours.step(loss, 3)
        theirs.step(loss)
        kept = ours.kept()
        assert ours.pace == pytest.approx(optimiser.param_groups[0]["lr"])
    assert Plateau.resumed(kept, 29).pace < 0.1 and Plateau.resumed(kept, 2).pace == 1


def test_validation_takes_the_end_of_what_is_labelled():
    unplugged = replace(HOUSE, y=np.where(MINUTES[:, None] < 900, HOUSE.y, np.nan))
    earlier, later = split(unplugged, FedTPSettings(appliances=("fridge",)))
    assert len(earlier) == 800 and np.isfinite(later.y).sum() == 100


@pytest.mark.parametrize("encoder", ["raw", "frozen"])
def test_a_meter_sends_its_best_epoch_and_slows_down_when_validation_stalls(encoder, monkeypatch):
    judged, judge = [], Validation.loss

    def watched(self, weights, layer):
        judged.append((judge(self, weights, layer), layer.copy()))
        return judged[-1][0]

    monkeypatch.setattr(Validation, "loss", watched)
    # It trains on a fridge that never runs and validates on one that always does, so every epoch is worse.
    house = replace(HOUSE, y=(90.0 * (MINUTES[:, None] >= 2048)).astype("f4"))
    settings = as_written() | SMALL | {"learning_rate": 0.1, "epochs": 3, "patience": 1, "rounds": 1}
    fleet = fleet_of(encoder)
    (group,) = fleet.groups
    plain = PlainFleet(
        "fedtp", settings | {"server": "average", "exact_sums": True, "min_holders": 1}, fleet, [Holder(group, house)]
    )
    list(plain.rounds())
    losses, layers = zip(*judged, strict=True)
    assert len(losses) == 3 and losses[0] < min(losses[1:])
    np.testing.assert_allclose(plain.learner(group).arrays["head/fridge"], layers[0], atol=1e-6)
    personal = plain.learner(group).contribute({}, Local(house, plain.personal(0), None, None)).personal
    assert Plateau.resumed(personal["plateau"], 1).pace == pytest.approx(0.1)


def test_as_written_the_watts_do_not_train_the_network():
    fleet, states = fleet_of("raw"), []
    (group,) = fleet.groups
    for gain in (1, 3):
        holder = Holder(group, replace(HOUSE, y=gain * HOUSE.y))
        plain = PlainFleet("fedtp", as_written() | SMALL | {"rounds": 2, "epochs": 1}, fleet, [holder])
        list(plain.rounds())
        states.append(plain.learner(group).predict(HOUSE.x[:256], {}))
    np.testing.assert_array_equal(*states)


def test_a_stored_network_from_before_views_and_skips_is_kept_unless_they_are_turned_off():
    fleet = fleet_of("frozen")
    state = configured("fedtp", {}).prepare_state({}, fleet)
    stored = state | {"design": state["design"][:4], "rounds": np.array([7])}
    assert configured("fedtp", {}).prepare_state(stored, fleet)["rounds"] == 7
    assert configured("fedtp", {"skips": False}).prepare_state(stored, fleet)["rounds"] == 0
