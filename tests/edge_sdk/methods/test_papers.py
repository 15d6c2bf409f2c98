"""The papers as written, beside ours, and the FedCACP paper's baselines."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from coordinator.config.encoders import EncoderSettings
from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.naming import NamingStudy
from coordinator.research.experiment.plan import Plan
from coordinator.research.experiment.plan_files import read_plans
from coordinator.research.experiment.study import Runner, Trial
from coordinator.training.encoders import provision
from edge_sdk.features.encoders import feature_map
from edge_sdk.learning.drawn_images import recurrence_graph
from edge_sdk.learning.extractors import extractor_type
from edge_sdk.learning.networks import Network, NetworkSettings
from edge_sdk.methods.fedfd import FedFD
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import SettingError
from firmware_bridge.simulation import simulate_cycles

EXAMPLES = Path(__file__).parents[3] / "examples"
SEEN = [each.observation for each in observe(simulate_cycles(1))]


def test_fedkds_row_as_written_and_its_control_have_none_of_our_additions():
    [plan] = read_plans(EXAMPLES / "fedkd.toml", {}, only=["paper"])
    rows = {entry.name: entry for entry in plan.entries("ridge")}
    paper = rows["paper"].configured()
    assert (paper.least_steps, paper.ridge_start, paper.reach, paper.learning_rate) == (0, False, np.inf, 0.001)
    assert rows["paper-local"] == replace(rows["paper"], name="paper-local", mode="local")
    assert rows["local"] == replace(rows["fedkd"], name="local", mode="local")
    for encoder in rows["paper"].encoders:
        assert EncoderSettings().of(encoder) == EncoderSettings(power=False, side=224, unit_length=False)


@pytest.mark.parametrize("wrong", [{"like": "nothing"}, {"like": "b"}, {"method": "fedavg", "baseline": "alone"}])
def test_a_variant_that_builds_on_nothing_is_refused(wrong):
    with pytest.raises(SettingError, match="variant 'b'"):
        Plan(variant={"a": {"method": "fedavg"}, "b": wrong})


def test_embeddings_keep_their_length_when_asked():
    scaled, plain = (
        feature_map(*provision("vi", "builtin", [], EncoderSettings(power=False, unit_length=unit)))(SEEN)
        for unit in (True, False)
    )
    lengths = np.linalg.norm(plain, axis=1, keepdims=True)
    assert np.median(lengths) > 1.1 and np.allclose(plain / lengths, scaled, atol=1e-6)


def test_fedfd_as_written_is_sgd_on_its_loss_over_all_groups_but_the_whole():
    rng = np.random.default_rng(0)
    weights, x = Network("mlp", (3,), (8,)).initial(2, rng), rng.normal(size=(12, 3)).astype("f4")
    features = {f"{size}": rng.normal(size=(12, size)).astype("f4") for size in (8, 4, 2)}
    settings = FedFD(
        whole_teaches=False, projections_step="batch", batch_size=4, distil_epochs=1, distil_learning_rate=0.5
    )
    trained, projections = settings.distil_features(weights, {}, features, x, np.random.default_rng(1))

    layer = [torch.tensor(weights[f"mlp.0.{part}"], requires_grad=True) for part in ("weight", "bias")]
    free = {name: torch.zeros(8, 8, requires_grad=True) for name in ("4", "2")}
    optimiser = torch.optim.SGD([*layer, *free.values()], 0.5)
    for rows in np.random.default_rng(1).permutation(12).reshape(3, 4):
        h = F.linear(torch.tensor(x[rows]), *layer).relu()
        optimiser.zero_grad()
        for name, w in free.items():
            said = (h @ torch.matrix_exp(w - w.T)[: int(name)].T).log_softmax(1)
            loss = F.kl_div(said, torch.tensor(features[name][rows]).softmax(1), reduction="batchmean")
            (loss / 2).backward(retain_graph=True)
        optimiser.step()
    assert projections.keys() == free.keys()
    np.testing.assert_allclose(trained["mlp.0.weight"], layer[0].detach(), atol=1e-5)
    np.testing.assert_allclose(projections["4"], free["4"].detach(), atol=1e-5)


def test_awrgs_graph_and_that_both_its_parameters_learn():
    steps, cap = (torch.tensor(value, requires_grad=True) for value in (10.0, 10.0))
    graph = recurrence_graph(torch.tensor([0, 0.25, 2]), steps, cap)
    assert graph.tolist() == [[0, 2, 10], [2, 0, 10], [10, 10, 0]]
    graph.sum().backward()
    assert (steps.grad, cap.grad) == (0.5, 4)


@pytest.mark.parametrize("network", ["awrg", "lils"])
def test_a_cycles_features_do_not_depend_on_the_others_in_its_batch(network):
    x = feature_map(*provision("current", "raw", [], EncoderSettings()))(SEEN)
    arrays = Network(network, x.shape[1:]).initial(2, np.random.default_rng(0))
    extractor = extractor_type(arrays)(arrays, NetworkSettings())
    np.testing.assert_allclose(extractor.features(x)[:1], extractor.features(x[:1]), rtol=1e-3, atol=1e-3)
    with pytest.raises(SettingError, match="signature current"):
        Network(network, (3, 32, 32))


@pytest.mark.slow
@pytest.mark.parametrize("network", ["awrg", "lils"])
def test_the_baselines_learn_under_the_secure_sum(network):
    variant = {"method": "fedavg", "signature": ("current",), "network": network, "rounds": 5, "epochs": 10}
    plan = Plan(method=("row",), meters=3, appliances=("Kettle", "Laptop", "Fridge"), variant={"row": variant})
    study = NamingStudy(Corpus.observe(simulate_cycles(9), simulate_cycles(4, 1)), plan)
    study.prepare(Runner())
    assert study.scores(study.run(Trial(study.entries[0], 0)).counts)["accuracy"] >= 0.75
