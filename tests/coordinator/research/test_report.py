import json
from dataclasses import replace
from itertools import permutations

import pytest

from coordinator import Plan, run_experiment
from coordinator.research.experiment import statistics, text
from coordinator.research.experiment.report import as_html
from coordinator.research.experiment.results import as_json
from coordinator.research.experiment.statistics import Spread, paired_p
from coordinator.research.experiment.study import Runner

HOSTILE = "<b>brief</b>"
ROWS = {
    "high": Spread.of([0.90, 0.91, 0.92], left_out=[0.91, 0.90, 0.92]),
    "near": Spread.of([0.88, 0.93, 0.89], left_out=[0.91, 0.88, 0.91]),
    "low": Spread.of([0.50, 0.52, 0.54], left_out=[0.52, 0.52, 0.52]),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = (f"h{n % 6},{'abc'[n % 7 % 3]},{100 * (n % 7 % 3) + 37 * n % 150},{n % 11}" for n in range(180))
    rare = [f"h0,rare,{900 + n},3" for n in range(5)]  # The minimum of holders is lowered unless h0 is held out.
    (path := folder / "table.csv").write_text("\n".join(["house,appliance,size,other", *rows, *rare]))
    plan = Plan(
        split="leave-house-out",
        folds=3,
        seeds=2,
        settings={"fedavg": {"rounds": 2, "epochs": 3}},
        variant={HOSTILE: {"method": "fedavg", "rounds": 1, "learning_rate": 1e-6}},
    )
    runner = Runner(cache=folder)
    return lambda *names, **more: next(run_experiment(path, [replace(plan, method=names, **more)], runner=runner))


def test_every_pair_is_tested_alike_in_any_order():
    [pairs] = {statistics.pairs("accuracy", {name: ROWS[name] for name in order}) for order in permutations(ROWS)}
    assert [(pair.better, pair.worse, pair.significant) for pair in pairs] == [
        ("high", "near", False),
        ("high", "low", True),
        ("near", "low", True),
    ]
    assert pairs[1].lead == pytest.approx(0.39) and pairs[2].p == pytest.approx(2 * paired_p(ROWS["near"], ROWS["low"]))


def test_the_least_error_wins_and_equal_rows_tie():
    assert statistics.winners("energy_error", ROWS) == ("low",)
    assert statistics.winners("accuracy", ROWS | {"copy": Spread.of([0.92, 0.91, 0.90])}) == ("copy", "high")


def test_the_verdict_does_not_depend_on_the_order_of_the_rows(run):
    tables = run("fedavg", HOSTILE, "local"), run("local", "fedavg", HOSTILE)
    first, second = (as_json("table", [table]) for table in tables)
    assert first["tables"][0]["pairs"] == second["tables"][0]["pairs"] and len(tables[0].pairs()) == 3
    assert text.verdict(tables[0]) == text.verdict(tables[1])
    assert sorted(text.cells(tables[0])) == sorted(text.cells(tables[1]))
    best = max(first["results"], key=lambda row: row["accuracy"])
    assert [row["method"] for row in second["results"] if row["winner"]] == [best["method"]]
    assert [row[0] for row in text.cells(tables[1]) if row[1].endswith("*")] == [best["method"]]


def test_the_settings_shown_are_those_that_the_trials_had(run):
    table = run("fedavg", HOSTILE, "local")
    found = json.loads(json.dumps(as_json("table", [table])))
    whole, brief, _ = found["results"]
    assert (whole["settings_used"]["rounds"], brief["settings_used"]["rounds"], brief["settings_used"]["epochs"]) == (
        2,
        1,
        3,
    )
    assert whole["settings_used"]["batch_size"] == 32 and sorted(whole["varied"]["min_holders"]) == [1, 3]
    assert (whole["settings"]["network"], whole["settings_used"]["network"]) == ("auto", "mlp")
    assert whole["fleet"] == {"meters": 4, "groups": ["harmonics:raw"], "min_meters": 3, "participation": 1.0}
    assert found["tables"][0]["settings_used"].keys().isdisjoint({"alpha", "test_share", "encoders.side"})
    for shown in (" ".join(text.as_text(table).split()), as_html("table", [table])):
        assert "the settings of fedavg, but rounds=1, learning_rate=1e-06" in shown
        assert "min_holders=1 or 3" in shown or "min_holders=3 or 1" in shown


def test_intervals_stay_within_0_and_1_and_names_stay_text(run):
    table = run("fedavg", HOSTILE, "local")
    spreads = [spread for result in table.results for spread in result.scores.values()]
    limits = [limit for spread in spreads for limit in spread.interval]
    assert all(0 <= limit <= 1 for limit in limits)
    page = as_html("table", [table])
    assert HOSTILE not in page and "&lt;b&gt;brief" in page and page.count('class="winner"') == 1


def test_a_row_that_could_run_no_round_says_why(run):
    notes = " ".join(run("fedavg", width=(1, 0.75, 0.5, 0.25)).notes)
    assert "fedavg ran no round" in notes and "Too few meters for a sum of their own: harmonics:raw" in notes
