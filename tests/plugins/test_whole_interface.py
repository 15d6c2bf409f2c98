"""A plug-in that replaces the six calls can do all that a built-in method does."""

import importlib
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

from benchmarks.faults import PROFILE
from benchmarks.homes import WatchedLink
from coordinator.research.simulation.embedded import EmbeddedFleet, Holder
from coordinator.rounds import operations
from edge_sdk import Method, Profile, Refusal, Sum, mean_request, register
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.methods import METHODS, method_type
from edge_sdk.methods.base import Examples, Fleet, Group
from edge_sdk.methods.exact_ridge import ExactRidge
from tests.fleet_bench import blobs, give_more, run_for, small_fleet

GROUP = PROFILE.group


@pytest.fixture
def votes(packages):
    return importlib.import_module("my_nilm").PublicVotes


def test_the_pages_method_teaches_a_group_an_appliance_that_only_another_group_holds(votes):
    register("method", "votes", votes)
    (public,), (test,), homes = blobs(1, 60, seed=1), blobs(1, 60, seed=2), blobs(6)
    other = Profile("vi", "raw")
    groups = {
        GROUP: Group(PROFILE, FeatureSpec("harmonics", "raw"), (4,), lambda: public.x),
        other.group: Group(other, FeatureSpec("vi", "raw"), (4,), lambda: -public.x),
    }
    holders = [Holder(GROUP, home) for home in homes[:3]]
    holders += [Holder(other.group, Examples(-home.x, home.y).take(home.y < 2)) for home in homes[3:]]
    fleet = EmbeddedFleet.of("votes", {}, Fleet(tuple("abc"), groups, public_size=60), holders)
    assert len(list(fleet.rounds())) == 1
    assert (fleet.learner(other.group).predict(-test.x, {}).argmax(axis=1) == test.y).all()


@pytest.mark.parametrize("name", ["heads", "ridge", "fedcacp", "fedkd", "fedfd"])
def test_a_built_in_method_gives_the_same_model_as_a_plugin(restart, name):
    register("method", "copy", type("Copy", (method_type(name),), {}))
    fleets = [small_fleet(method, {"rounds": 2}, blobs(3)) for method in (name, "copy")]
    assert [len(list(fleet.rounds())) for fleet in fleets] == [2, 2]
    np.testing.assert_equal(*(fleet.learner(GROUP).arrays for fleet in fleets))


def test_a_plugins_kept_totals_can_be_dropped_and_need_exact_sums(restart, monkeypatch):
    register("method", "once", type("Once", (ExactRidge,), {}))
    fleet = small_fleet("once", {"min_examples": 1}, blobs(3))
    list(fleet.rounds())
    store, first = fleet.simulated.store, fleet.learner(GROUP).arrays["head"]
    give_more(fleet, 1)
    run_for(fleet, 30)
    assert not np.allclose(store.registry.model(store.registry.current("once"), GROUP).arrays["head"], first, atol=1e-3)
    monkeypatch.setattr(operations, "Catalogue", lambda *_: fleet.simulated.catalogue)
    without = operations.drop_round(store, 4)
    np.testing.assert_allclose(store.registry.model(without, GROUP).arrays["head"], first, atol=1e-6)
    with pytest.raises(Refusal, match="needs exact sums"):
        list(small_fleet("once", {"exact_sums": False}, blobs(3)).rounds())


def test_several_noisy_sums_share_one_rounds_cost(votes):
    class Twice(votes):
        def plan_sums(self, state, fleet, step):
            [one] = super().plan_sums(state, fleet, step)
            return [one, replace(one, request=replace(one.request, name="again"))]

    def costs(method):
        register("method", "votes", method)
        list(small_fleet("votes", {"exact_sums": False}, blobs(3), link=(link := WatchedLink())).rounds())
        return [each.request.cost for ended in link.rounds.values() for each in ended.sums.values()]

    [whole] = costs(votes)
    assert costs(Twice) == pytest.approx([whole / 2] * 2)


def one_sum(groups=(GROUP,), bound=1.0, **changes):
    return Sum(mean_request("votes", {"votes": np.zeros((12, 3))}, bound), groups, **changes)


@pytest.mark.parametrize(
    ("call", "gives", "said"),
    [
        ("plan_sums", None, "TypeError"),
        ("plan_sums", [one_sum()] * 2, "its own name"),
        ("plan_sums", [one_sum(GROUP)], "groups must be among"),
        ("plan_sums", [one_sum(bound=0.0)], "impossible shape, bound"),
        ("plan_sums", [one_sum(share=0)], "share must be above 0"),
        ("plan_sums", [one_sum(keep=True)], "Accumulator"),
        ("apply_totals", None, "apply_totals must give a dictionary"),
        ("apply_totals", {"votes": "many"}, "votes is str"),
        ("prepare_state", {"votes": [1]}, "votes is list"),
        ("export_model", {}, "must give an Export"),
    ],
)
def test_a_wrong_answer_from_any_call_is_the_coordinators_own_fault(votes, call, gives, said):
    register("method", "wrong", type("Wrong", (votes,), {call: lambda *_: gives}))
    fleet = small_fleet("wrong", {}, blobs(3))
    run_for(fleet, 20)
    scheduler = fleet.simulated.node.schedulers["wrong"]
    assert said in scheduler.fault + fleet.simulated.node.refusal(PROFILE)
    assert not (scheduler.suspects or scheduler.busy or fleet.simulated.store.registry.history())


def test_a_model_that_cannot_be_exported_leaves_the_last_one_in_place(votes):
    @dataclass(frozen=True)
    class Brittle(votes):
        def export_model(self, state, fleet, group):
            assert not state["votes"].any(), "trained"
            return super().export_model(state, fleet, group)

    register("method", "brittle", Brittle)
    fleet = small_fleet("brittle", {}, blobs(3))
    run_for(fleet, 20)
    store, scheduler = fleet.simulated.store, fleet.simulated.node.schedulers["brittle"]
    assert "AssertionError: trained" in scheduler.fault and store.rounds.recent(1)[0].outcome == "failed"
    assert scheduler.model.progress == store.progress.get("brittle") and not scheduler.model.progress.rounds


def test_every_built_in_method_is_a_method_and_loads_nothing_that_a_meter_lacks():
    assert all(issubclass(method_type(name), Method) for name in METHODS)
    script = "import sys; from edge_sdk.methods import *; [configured(m, {}) for m in METHODS]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "edge_sdk.methods.fedfd" in loaded and not {"torch", "scipy", "coordinator"} & set(loaded)
