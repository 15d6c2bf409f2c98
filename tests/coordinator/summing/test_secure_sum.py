import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from benchmarks.dropouts import completed
from benchmarks.sum_rig import STAGES, SumRig
from coordinator.config.settings import Rules
from coordinator.summing.sizing import EXPOSURE, FAILURE, graph_for
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.graph import Graph
from tests.sum_bench import INSTALLER


def vectors(meters, values=5):
    return list(np.random.default_rng(meters).uniform(-3, 3, (meters, values)))


def hidden(total, drops):
    """Return the meters that had three dealers among their five holders. The rest withhold their vectors."""
    circle = [int.from_bytes(meter, "big") for meter in total._seating.meters]  # Drawn afresh.
    dealers = {n for n in circle if drops.get(n) != "shares"}
    holders = {n: {circle[(at + step) % len(circle)] for step in range(-2, 3)} for at, n in enumerate(circle)}
    return {n for n in circle if len(holders[n] & dealers) >= 3}


@given(st.integers(3, 14), st.dictionaries(st.integers(0, 13), st.sampled_from(STAGES), max_size=6), st.booleans())
def test_any_dropouts_give_the_plain_sum_or_a_clean_abort(meters, drops, sparse):
    values = vectors(meters, 1200 if sparse else 5)
    total = SumRig(meters, Rules(holders=5, threshold=3) if sparse else Rules()).run(values, 3.0, drops)
    stayed = [n for n in range(meters) if drops.get(n, STAGES[-1]) == STAGES[-1]]
    if total.total is None:
        assert total.failure and not total.corrupt and set(drops) & set(range(meters))
    else:
        stayed = [n for n in stayed if not sparse or n in hidden(total, drops)]
        assert total.total.meters == len(stayed) >= 3
        np.testing.assert_allclose(total.total.arrays["values"], np.sum([values[n] for n in stayed], 0), atol=1e-6)


def test_rounds_complete_at_the_declared_dropout_rate():
    assert completed(30, 12, Rules(dropout=0.3)) == 1


@pytest.mark.parametrize(("cohort", "dropout"), [(100, 0.2), (1000, 0.2), (1000, 0.3), (20_000, 0.1)])
def test_the_graph_meets_its_bounds_by_scipys_reckoning(cohort, dropout):
    graph = graph_for(cohort, Rules(dropout=dropout))
    others, neighbours = cohort - 1, graph.holders - 1
    assert graph.holders / 2 < graph.threshold and graph.holders < min(cohort, 130)
    assert cohort * hypergeom.sf(graph.threshold - 1, others, cohort // 10, neighbours) <= EXPOSURE
    assert cohort * hypergeom.cdf(graph.threshold - 1, others, others - round(dropout * cohort), neighbours) <= FAILURE


@pytest.mark.user_fault("values are clipped without a word")
def test_a_value_out_of_bounds_is_refused_and_never_clipped():
    rig = SumRig(3, Rules())
    assert rig.run(vectors(3, 50), 2.0, {}).total is None
    assert all("declared bound of 2" in meter.part.problem for meter in rig.meters.values())


def test_the_largest_values_cannot_wrap():
    total = SumRig(9, Rules()).run([np.array([8.0, -8.0])] * 9, 8.0, {})
    assert total.total.arrays["values"].tolist() == [72, -72]


def test_masks_are_fresh_in_every_attempt():
    rig, seen = SumRig(3, Rules()), []

    def note(_, answer):
        seen.extend([answer.data] if isinstance(answer, m.Masked) else [])
        return answer

    for _ in range(2):
        rig.run([np.zeros(100)] * 3, 1.0, {}, note)
    assert len(set(seen)) == 6 and all(vector.count(0) < 20 for vector in seen)


def spoiling(kind, **garbage):
    return lambda number, answer: (
        replace(answer, **{n: f(answer) for n, f in garbage.items()})
        if number == 0 and isinstance(answer, kind)
        else answer
    )


def test_wrong_shares_from_one_holder_are_looked_past():
    values, liar = vectors(7), spoiling(m.Reveal, shares=lambda a: tuple(os.urandom(33) for _ in a.shares))
    total = SumRig(7, Rules()).run(values, 3.0, {}, liar)
    np.testing.assert_allclose(total.total.arrays["values"], np.sum(values, 0), atol=1e-6)


def test_a_dealer_of_unreadable_shares_is_named():
    dealer = spoiling(m.Shares, sealed=lambda a: tuple(os.urandom(len(each)) for each in a.sealed))
    total = SumRig(7, Rules()).run(vectors(7), 3.0, {}, dealer)
    assert total.total is None and total.culprits == [bytes(8)]


def test_a_garbled_vector_fails_the_checksum():
    total = SumRig(5, Rules()).run(vectors(5), 3.0, {}, spoiling(m.Masked, data=lambda a: os.urandom(len(a.data))))
    assert total.total is None and total.corrupt and "checksum" in total.failure


@pytest.mark.parametrize(
    "tamper",
    [
        spoiling(m.Keys, keys=lambda _: bytes(64)),
        spoiling(m.Keys, keys=lambda _: b"short"),
        spoiling(m.Shares, sealed=lambda a: a.sealed[1:]),
        spoiling(m.Masked, data=lambda a: a.data + b"x"),
    ],
)
def test_a_malformed_answer_costs_only_its_own_meter(tamper):
    values = vectors(5)
    total = SumRig(5, Rules()).run(values, 3.0, {}, tamper)
    np.testing.assert_allclose(total.total.arrays["values"], np.sum(values[1:], 0), atol=1e-6)


@pytest.mark.parametrize("cohort", [10, 12, 30, 100, 1000, 5000])
def test_under_a_separate_key_the_graph_passes_the_meters_checks_by_scipys_reckoning(cohort):
    colluders = cohort // 10
    graph = graph_for(cohort, Rules(holders=3, threshold=2), colluders)
    assert graph.resists_colluders and graph.colluders == colluders and graph.holders < 170
    assert graph_for(4, Rules(), 1) == Graph(4, 4, 3, 1)
    if not graph.complete:
        assert (cohort - 1) * hypergeom.sf(graph.threshold - 1, cohort - 1, colluders, graph.holders - 1) <= 2**-64
        in_a_row = cohort * hypergeom.sf([graph.bridges - 1, graph.bridges], cohort, colluders, graph.reach)
        assert in_a_row[0] > 2**-64 >= in_a_row[1]
        gap = hypergeom.sf(graph.reach - graph.bridges - 1, cohort, cohort // 5, graph.reach)
        assert cohort * gap <= FAILURE


def test_certificates_come_in_pages_and_only_once_even_across_a_restart(monkeypatch):
    monkeypatch.setattr(m, "MOST_CERTIFICATES", 4)
    rig, values, asked = SumRig(11, Rules(), INSTALLER), vectors(11), []

    def note(number, answer):
        if number == 0 and isinstance(answer, m.CertificatesWanted):
            asked.append(len(answer.meters))
        return answer

    for _ in range(2):
        total = rig.run(values, 3.0, {1: "vectors"}, note).total
        np.testing.assert_allclose(total.arrays["values"], np.sum(values, 0) - values[1], atol=1e-6)
        for meter in rig.meters.values():
            meter.restart()
    assert asked == [4, 4, 2]
