"""The size and shape of the privacy noise, against dp-accounting and scipy, and names that are read through it."""

import math
import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from coordinator.summing import noise
from coordinator.summing.noise import cost_for, noisy_request
from edge_sdk.core.privacy import cost_of, epsilon_of, gaussian_delta
from edge_sdk.core.sums import Field, Noise, Request
from edge_sdk.methods import configured
from edge_sdk.methods.base import ImplausibleSum, Sum, Total
from edge_sdk.protocol.noise import clipped, normal, own_share, reach, with_noise
from edge_sdk.protocol.spelling import TABLE, from_votes, to_votes
from tests.sum_bench import rejected

SIGMA = 3.7306316
"""The least multiplier for ε = 1 at δ = 1e-5, from `dp_accounting.gaussian_mechanism.get_sigma_gaussian`."""
PLAIN = Request("sum", {"a": Field((200, 100), 1.0)})


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(os, "urandom", np.random.default_rng(0).bytes)


def test_the_meters_arithmetic_agrees_with_dp_accounting():
    assert gaussian_delta(SIGMA**-2, 1) == pytest.approx(1e-5, rel=1e-4)
    assert (epsilon_of(SIGMA**-2), epsilon_of(0), cost_of(0)) == pytest.approx((1, 0, 0), abs=2e-6)
    for epsilon in (0.01, 1, 8, 100):
        assert 0.999 * cost_of(epsilon) < cost_for(epsilon) < cost_of(epsilon)
        assert epsilon_of(cost_of(epsilon)) == pytest.approx(epsilon)


@pytest.mark.parametrize("least", [2, 3, 10])
def test_the_noise_of_all_but_one_survivor_is_what_the_cost_claims(least):
    request = noisy_request(PLAIN, 6.0, SIGMA**-2, least)
    others = sum(with_noise({"a": np.zeros((200, 100))}, request)["a"] for _ in range(least - 1))
    assert others.std() == pytest.approx(6 * SIGMA, rel=0.015) and request.cost == pytest.approx(SIGMA**-2)


@pytest.mark.parametrize(
    ("noise", "least"), [(None, 9), (Noise(1, 0), 9), (Noise(1, -1), 9), (Noise(1, math.nan), 9), (Noise(1, 1), 1)]
)
def test_a_sum_that_noise_does_not_protect_costs_more_than_any_budget(noise, least):
    assert replace(PLAIN, noise=noise, least_meters=least).cost == math.inf


def test_the_noise_is_gaussian_and_its_extreme_is_within_the_bound(monkeypatch):
    assert stats.kstest(normal((50_000,)), "norm").pvalue > 0.01
    monkeypatch.setattr(os, "urandom", bytes)
    assert 1 + 8.57 * 2 < 1 + 2 * normal((1,))[0] < reach(Noise(1, 2))


@pytest.mark.parametrize(("clip", "expected"), [(10, [3, 4]), (0.5, [0.3, 0.4])])
def test_an_update_is_clipped_as_one_vector(clip, expected):
    sent = clipped({"a": np.array([3.0]), "b": np.array([[4.0]])}, {}, clip)
    assert [sent["a"][0], sent["b"][0, 0]] == pytest.approx(expected)


@pytest.mark.parametrize("arrays", [{}, {"a": np.full((200, 100), np.nan)}, {"a": np.full((200, 100), np.inf)}])
def test_a_home_with_nothing_sound_to_say_sends_noise_like_any_other(arrays):
    request = noisy_request(PLAIN, 1.0, 1.0, 5)
    assert stats.kstest(with_noise(arrays, request)["a"].ravel() / 0.5, "norm").pvalue > 0.01


@pytest.mark.parametrize("change", [{"bound": 1.0}, {"bits": 4}, {"bound": 1e9}])
def test_fields_that_would_cut_the_noise_off_or_round_it_away_are_refused(change):
    request = noisy_request(PLAIN, 1.0, 1.0, 5)
    with rejected("unsafe", "do not suit its noise"):
        with_noise({}, replace(request, layout={"a": replace(request.layout["a"], **change)}))


def test_a_sum_is_sized_by_its_methods_rounds_and_believed_by_its_homes():
    method, job_cost = configured("fedavg", {"rounds": 5, "clip": 3.0}), cost_for() / 4
    asked = noise.with_noise(Sum(PLAIN, (), share=0.5), method, job_cost, 101, 3).request
    assert (asked.cost, asked.least_meters, asked.noise.clip) == (pytest.approx(job_cost / 10), 80, 3)
    asked = noise.with_noise(Sum(PLAIN, (), clip=7.0), method, job_cost, 3, 3).request
    assert (asked.cost, asked.least_meters, asked.noise.clip) == (pytest.approx(job_cost / 5), 3, 7)
    assert reach(Noise(1000, 1)) == pytest.approx(1010)
    needed = method.homes_needed
    assert noise.signal_share(method, job_cost, needed) == pytest.approx(3 / 4)
    assert noise.signal_share(method, job_cost / 2, 2 * needed) == pytest.approx(6 / 7)

    def total(length):  # 25 homes of length 2, and noise of deviation 1.5 in each of 100 values.
        return Total({"a": np.full(64, length / 10), "b": np.full(36, length / 10)}, 25, Noise(2, 0.3))

    longest = 25 * 2 + 1.5 * (10 + 7)
    assert noise.weighed(total(longest - 0.01), method, job_cost).signal == noise.signal_share(method, job_cost, 25)
    with pytest.raises(ImplausibleSum):
        noise.weighed(total(longest + 0.01), method, job_cost)
    assert noise.weighed(exact := replace(total(1e9), noise=None), method, job_cost) is exact


def test_a_meters_share_grows_with_the_colluders_until_no_honest_meter_need_survive():
    request = replace(noisy_request(PLAIN, 1.0, 1.0, 10), layout={"a": Field((1,), 99.0)})
    assert [own_share(request, n).deviation ** -2 for n in (0, 1, 2, 9)] == pytest.approx([9, 9, 8, 1])
    assert own_share(request) == request.noise and own_share(PLAIN) is None
    with rejected("unsafe", "all colluding"):
        own_share(request, 10)
    with rejected("unsafe", "do not suit"):
        own_share(replace(request, noise=Noise(0.0, 1.0)))


def test_names_that_many_homes_want_are_read_through_noise_and_rare_ones_are_not():
    homes = [["Heat_Pump"]] * 60 + [["heat  pump"]] * 20 + [["Kühltruhe"]] * 70 + [["Kiln"]] * 3 + [["x" * 33]] * 99
    names = from_votes(sum(map(to_votes, homes)) + 1.9 * normal(TABLE.shape))
    assert names == pytest.approx({"heat pump": 80, "kühltruhe": 70}, abs=6)
    assert not any(from_votes(normal(TABLE.shape)) for _ in range(20))
