"""With noise, nothing but the sum may tell the coordinator which appliances a home has."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.sum_rig import NAME, BareMeter
from coordinator.summing.noise import noisy_request
from edge_sdk import MeterStore
from edge_sdk.core.model import ModelHeader
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.trainer import Trainer
from edge_sdk.protocol.messages import GroupStatus
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import Refusal
from firmware_bridge.simulation import simulate_cycles
from tests.sum_bench import call, request

HEADER = ModelHeader("fedavg", {}, ("Kettle",), FeatureSpec("harmonics", "raw"))


def trainer_with(*appliances):
    store, meter = MeterStore(), BareMeter(0)
    for appliance, example in zip(appliances, observe(simulate_cycles(1, 0)), strict=False):
        store.examples.add(example.observation, appliance)
    return Trainer(store, StoredExamples(store), meter.record, meter.budget, meter.membership)


def test_being_ready_does_not_show_whether_a_home_has_the_appliances_that_the_coordinator_lists():
    def news(trainer, *vocabulary):
        return trainer.news(replace(HEADER, vocabulary=vocabulary), GroupStatus(cost=0.1))

    for vocabulary in (("Kettle",), ("Dialysis",), ("Kettle", "Dialysis")):
        assert news(trainer_with("Kettle"), *vocabulary) == news(trainer_with("Dialysis"), *vocabulary)
    assert news(trainer_with("Kettle"), "Kettle") != news(trainer_with("Kettle"), "Kettle", "Dialysis")
    with pytest.raises(Refusal, match="no labelled example"):
        news(trainer_with(), "Kettle")


@pytest.mark.parametrize("update", [{NAME: np.ones(3)}, {"other": np.ones(2)}, {NAME: "text"}, ZeroDivisionError])
def test_training_that_fails_in_one_home_is_answered_like_any_other(monkeypatch, caplog, update):
    def train(*_):
        if update is ZeroDivisionError:
            raise update
        return {NAME: update}

    monkeypatch.setattr(Trainer, "_before_noise", train)
    asked = noisy_request(request(), 1.0, 0.5, 3)
    arrays, spending = trainer_with().answer(call(asked), lambda _: None)[NAME]
    assert arrays == {} and math.isclose(spending.cost, 0.5) and "only noise" in caplog.text
