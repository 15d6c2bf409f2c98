"""Each equation against torch's autograd, or a case worked out on paper."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from coordinator.rounds.aggregator import Aggregator
from edge_sdk.core.arrays import unnest
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.core.sums import Request
from edge_sdk.learning.extractors import DenseExtractor
from edge_sdk.learning.gate import context, new_gate
from edge_sdk.learning.head import BIAS, WEIGHT, head_gradients, head_logits
from edge_sdk.learning.losses import cross_entropy, kl_divergence
from edge_sdk.learning.networks import Network, NetworkSettings
from edge_sdk.learning.optimisers import Adam
from edge_sdk.learning.settings import AveragingSettings
from edge_sdk.methods import configured
from edge_sdk.methods.averaging import server_step, weighted
from edge_sdk.methods.base import Examples, Fleet, Group, Local, Total
from edge_sdk.methods.fedcacp import coral
from edge_sdk.methods.fedfd import FedFD, feature_loss, orthogonal
from edge_sdk.methods.learner import Learner
from firmware_bridge.core.errors import SettingError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def leaves(arrays):
    return {name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in arrays.items()}


def same(ours, theirs, atol=1e-6):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=atol)


def fleet_of(shape, classes, widths=(1.0,), encoder="given", public=0):
    profiles = [Profile("vi", encoder, width) for width in widths]
    groups = {p.group: Group(p, FeatureSpec("vi", encoder), shape, None) for p in profiles}
    return Fleet(tuple(map(str, range(classes))), groups, public_size=public)


def aggregator_of(method, settings):
    return Aggregator(method, configured(method, settings))


def learner_of(method, settings, arrays, classes):
    return Learner(
        Model(ModelHeader(method, settings, tuple(map(str, range(classes))), FeatureSpec("vi", "given")), arrays), None
    )


def test_the_heads_losses_and_adam_follow_torch(rng):
    head = {WEIGHT: rng.normal(size=(3, 5)), BIAS: rng.normal(size=3)}
    x, y, soft = rng.normal(size=(8, 5)), rng.integers(3, size=8), rng.dirichlet(np.ones(3), 8)
    theirs = leaves(head)
    ours, optimiser = Adam(head, 0.05, 0.01), torch.optim.Adam(theirs.values(), 0.05, weight_decay=0.01)
    for _ in range(5):
        (hard, by_hard), (kl, by_soft) = (
            cross_entropy(head_logits(head, x), y),
            kl_divergence(head_logits(head, x), soft, 2),
        )
        ours.step(head_gradients(x, (by_hard + by_soft) / 2))
        logits = F.linear(torch.tensor(x), theirs[WEIGHT], theirs[BIAS])
        loss = (
            F.cross_entropy(logits, torch.tensor(y))
            + F.kl_div((logits / 2).log_softmax(1), torch.tensor(soft), reduction="batchmean")
        ) / 2
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        assert (hard + kl) / 2 == pytest.approx(loss.item())
    same(head[WEIGHT], theirs[WEIGHT])


def test_the_mlp_and_fedproxs_pull_follow_torch(rng):
    start, x, by = Network("mlp", (4,), (6, 5)).initial(0, rng), rng.normal(size=(7, 4)), rng.normal(size=(7, 5))
    extractor = DenseExtractor(start, NetworkSettings(optimiser="sgd", learning_rate=0.1), pull=0.5)
    w = leaves({name: array for name, array in start.items() if name.startswith("mlp")})
    for _ in range(2):
        extractor.forward(x)
        extractor.step(by)
        h = F.linear(
            F.linear(torch.tensor(x), w["mlp.0.weight"], w["mlp.0.bias"]).relu(), w["mlp.1.weight"], w["mlp.1.bias"]
        ).relu()
        (
            (h * torch.tensor(by)).sum() + sum(0.25 * (w[n] - torch.tensor(start[n])).square().sum() for n in w)
        ).backward()
        w = leaves({name: (value - 0.1 * value.grad).detach().numpy() for name, value in w.items()})
    same(extractor.arrays()["mlp.0.weight"], w["mlp.0.weight"], 1e-5)


def test_fedyogi_equations_2_to_4():
    settings = AveragingSettings(
        server="yogi", server_learning_rate=0.1, server_beta1=0.5, server_beta2=0.75, server_epsilon=1
    )
    # The meters moved by -2, so g = 2: m = 1, v = 0 + 0.25·4 = 1, w = 5 - 0.1·1/(1 + 1).
    weights, moments = server_step({"w": np.array([5.0])}, {"w": np.array([-2.0])}, {}, settings)
    assert weights["w"] == pytest.approx(4.95)
    # Then g = -0.5, and v exceeds g²: m = 0.25, v = 1 - 0.25·0.25.
    weights, moments = server_step(weights, {"w": np.array([0.5])}, moments, settings)
    assert (moments["m/w"], moments["v/w"]) == pytest.approx((0.25, 0.9375))
    assert weights["w"] == pytest.approx(4.95 - 0.025 / (0.9375**0.5 + 1))
    assert server_step({"s": np.ones(1)}, {"s": np.ones(1)}, {}, settings, averaged=["s"])[0]["s"] == 2


def test_fedcacp_equations_4_to_13_and_their_gradients(rng):
    size, classes = 6, 3
    own = new_gate(size, rng) | {WEIGHT: rng.normal(size=(classes, size)), BIAS: rng.normal(size=classes)}
    shared = {WEIGHT: rng.normal(size=(classes, size)), BIAS: rng.normal(size=classes)}
    h, y, gumbel = rng.normal(size=(5, size)), rng.integers(classes, size=5), rng.gumbel(size=(2, 5, size))
    unit, to_attention = context(own, own[WEIGHT], 2)
    logits, back = configured("fedcacp", {}).logits(shared, own, h, unit, gumbel[0] - gumbel[1])
    by_h, by_z, gradients = back(cross_entropy(logits, y)[1])

    w, features = leaves(own), leaves({"h": h})["h"]
    q, k, v = (
        (w[WEIGHT].detach() @ w[f"gate.{n}"]).view(classes, 2, -1).transpose(0, 1) for n in ("query", "key", "value")
    )
    z = F.normalize(F.scaled_dot_product_attention(q, k, v).mean(1).flatten(), dim=0) * features
    a = F.layer_norm(F.linear(z, w["gate.weight"], w["gate.bias"]), [2 * size], w["gate.scale"], w["gate.shift"]).relu()
    r, s = (torch.stack(a.chunk(2, 1)) + torch.tensor(gumbel)).softmax(0)
    theirs = F.linear(r * features, *map(torch.tensor, shared.values())) + F.linear(s * features, w[WEIGHT], w[BIAS])
    F.cross_entropy(theirs, torch.tensor(y)).backward()
    same(logits, theirs)
    same(by_h, features.grad)
    for name, gradient in (gradients | to_attention((by_z * h).sum(0))).items():
        same(gradient, w[name].grad)


def test_fedcacp_equation_14_mixes_the_heads(rng):
    aggregator, fleet = aggregator_of("fedcacp", {"delta": 0.25}), fleet_of((4,), 2)
    state = aggregator.prepare({}, fleet)
    [planned], [group] = aggregator.sums(state, fleet, 0), fleet.groups
    learner = learner_of("fedcacp", asdict(aggregator.method), aggregator.export(state, fleet, group).arrays, 2)
    sent = learner.contribute(
        {group: planned.request}, Local(Examples(np.eye(4, dtype="f4"), np.array([0, 0, 1, 1])), {}, None, rng)
    )
    assert sent.personal[WEIGHT].any()
    np.testing.assert_allclose(
        sent.sums[group][f"weighted/{WEIGHT}"] / sent.sums[group]["weight"], 0.25 * sent.personal[WEIGHT], atol=1e-7
    )


def test_fedcacp_equation_15(rng):
    # Variances 2 and 0 in one dimension: (2 - 0)² / 4.
    assert coral(np.array([[1.0], [-1.0]]), np.zeros((2, 1)))[0] == 1
    h, other = leaves({"h": rng.normal(size=(9, 4))})["h"], rng.normal(size=(9, 4))
    ((h.T.cov() - torch.tensor(other).T.cov()).square().sum() / 64).backward()
    same(coral(h.detach().numpy(), other)[1], h.grad)


def test_heterofl_averages_each_weight_over_those_who_hold_it():
    aggregator, fleet = aggregator_of("heterofl", {"hidden": [2]}), fleet_of((1,), 1, (1.0, 0.5))
    state, totals = aggregator.prepare({}, fleet), {}
    for (name, group), step, weight in zip(fleet.groups.items(), (1.0, 4.0), (0.2, 0.1), strict=True):
        change = {key: np.full(array.shape, step) for key, array in aggregator.method.slice_of(state, group).items()}
        totals[name] = Total(weighted(change, weight, Request("", {})), 3)
    assert aggregator.update(state, totals, fleet)["vi:given/weights/mlp.0.bias"].tolist() == pytest.approx([2, 1])


def test_fedfds_loss_and_its_gradient_through_the_exponential(rng):
    given = {"free": rng.normal(size=(6, 6)), "h": rng.normal(size=(5, 6))}
    e, w = rng.normal(size=(5, 3)), leaves(given)
    matrix, back = orthogonal(given["free"])
    loss, by_h, by_rows = feature_loss(given["h"], matrix[:3], e, 2.0)
    projected = w["h"] @ torch.matrix_exp(w["free"] - w["free"].T)[:3].T
    theirs = F.kl_div((projected / 2).log_softmax(1), (torch.tensor(e) / 2).softmax(1), reduction="batchmean")
    theirs.backward()
    assert loss == pytest.approx(theirs.item())
    same(by_h, w["h"].grad)
    same(back(np.r_[by_rows, np.zeros((3, 6))]), w["free"].grad)


def test_fedfds_projections_learn_and_stay_orthonormal(rng):
    weights, x = Network("mlp", (4,), (64,)).initial(2, rng), rng.normal(size=(64, 4)).astype("f4")
    settings = FedFD(distil_epochs=30, distil_learning_rate=0.3)
    _, projections = settings.distil_features(weights, {}, {"narrow": np.tile(x, 4)}, x, rng)
    rows = orthogonal(projections["narrow"])[0][:16]
    assert np.abs(rows - np.eye(64)[:16]).max() > 0.05 and np.abs(rows @ rows.T - np.eye(16)).max() < 1e-5


@pytest.mark.parametrize(("features", "kb"), [(512, 14.03), (4096, 112.03)])
def test_fedkds_tensors_have_the_sizes_of_table_5(features, kb):
    aggregator, fleet = aggregator_of("fedkd", {}), fleet_of((features,), 7, public=4052)
    labels, heads = (each.request.layout for each in aggregator.sums(aggregator.prepare({}, fleet), fleet, 0))
    assert sum(np.prod(field.shape) for field in unnest("weighted", heads).values()) * 4 / 1024 == pytest.approx(
        kb, abs=0.005
    )
    assert np.prod(labels["weighted/soft_labels"].shape) * 4 / 1024 == pytest.approx(110.8, abs=0.05)


def test_fedkd_equations_9_to_11_weigh_by_the_root_of_f1():
    aggregator, fleet = aggregator_of("fedkd", {"exact_sums": True}), fleet_of((1,), 2, public=1)
    state = aggregator.prepare({}, fleet)
    learner = learner_of("fedkd", {}, aggregator.export(state, fleet, "vi:given").arrays, 2)
    # Always naming class 0, of one example each: F1 is (2/3 + 0) / 2.
    always = {WEIGHT: np.zeros((2, 1)), BIAS: np.array([1.0, 0])}
    assert learner.method._weight(always, np.ones(2, bool), np.ones((2, 1)), np.array([0, 1])) == pytest.approx(3**-0.5)
    labels = {
        "weight": np.array([1.5]),
        "weighted/soft_labels": 1.0 * np.array([[1, 0]]) + 0.5 * np.array([[0.4, 0.6]]),
    }
    head = weighted({WEIGHT: np.full((2, 1), 2.0), BIAS: np.zeros(2)}, 1.5, Request("", {}))
    state = aggregator.update(state, {"soft_labels": Total(labels, 2), "heads/vi:given": Total(head, 2)}, fleet)
    assert state["soft_labels"][0].tolist() == pytest.approx([0.8, 0.2]) and state[f"vi:given/weights/{WEIGHT}"][0] == 2


@pytest.mark.parametrize(
    ("method", "setting", "said"),
    [
        ("fedkd", {"rounds": 0}, "rounds must be at least 1, not 0"),  # It gives an inherited field a new default.
        ("fedprox", {"mu": 1001}, "mu must be from 0 to 1000, not 1001"),
        ("ridge", {"min_holders": 0}, "min_holders must be at least 1, not 0"),
        ("heads", {"epsilon": 0}, "epsilon must be from 0.01"),
    ],
)
def test_a_setting_is_held_to_its_range(method, setting, said):
    with pytest.raises(SettingError, match=said):
        configured(method, setting)
