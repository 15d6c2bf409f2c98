import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.fleet_bench import cli

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def experiment(tmp_path):
    def run(dataset, words, *more):
        cli(
            "fedcoord", "experiment", dataset, *words.split(), *more, "--json", tmp_path / "r.json", "--cache", tmp_path
        )
        return {row["method"]: row for row in json.loads((tmp_path / "r.json").read_text())["results"]}

    return run


def test_ridge_in_unseen_houses_equals_central_and_is_light(experiment, data, tmp_path):
    rows = experiment(
        data / "plaid-features.csv", "--method ridge,central,local --folds 4 --seeds 2", "--report", tmp_path / "r.html"
    )
    assert rows["ridge"]["accuracy"] == pytest.approx(rows["central"]["accuracy"], abs=1e-3)
    assert (
        rows["ridge"]["accuracy"] > 0.78
        and rows["local"]["accuracy"] < 0.4
        and rows["ridge"]["most_bytes_per_meter"] < 2e6
    )
    assert "Washing Machine" in (page := (tmp_path / "r.html").read_text()) and 'src="http' not in page


def test_a_run_is_reproducible_and_resumes(experiment, data, tmp_path):
    words = "--method fedavg --split dirichlet --meters 6 --set fedavg.rounds=3 --set fleet.participation=0.5 --jobs 1"
    first, fresh, kept = (
        experiment(data / "plaid-features.csv", words, *more)["fedavg"] for more in ((), ("--no-cache",), ())
    )
    assert first["curve"] == fresh["curve"] and first["cpu_s"] == kept["cpu_s"] != fresh["cpu_s"]


def test_fedcacp_beats_one_model_for_all_under_skew(experiment, data):
    rows = experiment(data / "plaid-features.csv", "--method fedcacp,fedavg,fedprox --alpha 0.1 --meters 5 --jobs 1")
    assert rows["fedcacp"]["accuracy"] > max(rows["fedavg"]["accuracy"], rows["fedprox"]["accuracy"])
    assert rows["fedcacp"]["accuracy"] > 0.9 and "local" in rows


def test_meters_of_three_widths_learn_far_more_together_than_alone(experiment, data):
    """One seed cannot rank the two methods. In each of three, both led a meter alone by 0.26 or more."""
    rows = experiment(data / "plaid-features.csv", "--method fedfd,heterofl,local --alpha 0.1 --meters 20 --jobs 1")
    for method in ("fedfd", "heterofl"):
        assert rows[method]["accuracy"] > rows["local"]["accuracy"] + 0.1 and len(rows[method]["groups"]) == 3


@pytest.mark.parametrize("method", ["fedcacp", "fedfd"])
def test_whole_networks_learn_from_real_images(experiment, data, method):
    words = f"--method {method} --signature vi --encoder raw --split iid --jobs 1"
    words += f" --set {method}.rounds=5 --set {method}.epochs=3"
    more = ("--set", "score=pooled") if method == "fedcacp" else ("--set", "fedfd.slice_epochs=2")
    assert experiment(data / "hfhad-cycles.npz", words, *more)[method]["accuracy"] > 0.5


@pytest.mark.parametrize(
    "words",
    [
        "fedkd --encoder resnet18-whole --set encoders.side=32 --set fedkd.rounds=2 "
        "--set fedkd.least_steps=0 --set fedkd.epochs=1 --meters 3",
        "fedfd --encoder raw --set fedfd.network=resnet18 --width 0.125,0.0625 "
        "--set fedfd.rounds=1 --set fedfd.distil_epochs=1 --set fedfd.slice_epochs=0",
    ],
    ids=["fine-tuned", "sliced"],
)
def test_resnet18_trains_whole(experiment, data, words):
    [row] = experiment(data / "plaid-cycles.npz", f"--signature vi --split iid --jobs 1 --method {words}").values()
    assert row["rounds"] >= 1 and row["bytes_per_meter"] > 1e6 and row["accuracy"] > (0.3 if "fedkd" in words else 0)


def test_mixed_meters_on_real_waveforms(experiment, data):
    rows = experiment(
        data / "hfhad-cycles.npz", "--method fedkd,fedmd,local --signature vi,mtf --meters 6 --alpha 0.1 --jobs 1"
    )
    assert min(rows["fedkd"]["accuracy"], rows["fedmd"]["accuracy"]) > 0.9 > rows["local"]["accuracy"]


def test_an_industrial_site_is_one_settings_file(experiment, tmp_path):
    (tmp_path / "sites").mkdir()
    hours = np.arange(1500)
    for site in range(3):
        sun = (4 + site) * np.maximum(np.sin(hours * np.pi / 12), 0)
        pump = 2.0 * (np.random.default_rng(site).random(300) < 0.3).repeat(5)
        table = np.c_[1.7e9 + 3600 * hours, 3 + pump - sun, sun, pump]
        np.savetxt(
            tmp_path / f"sites/{site}.csv",
            table,
            "%.3f",
            ",",
            header="time,total (MW),Photovoltaic (MW),Heat pump (MW)",
            comments="",
        )
    words = "--set fedtp.rounds=12 --set fedtp.personal_steps=60 --jobs 1"
    row = experiment(tmp_path / "sites", words, "--config", EXAMPLES / "industrial.toml")["fedtp"]
    assert row["macro_f1"] > 0.85 and len(row["groups"]) == 6


@pytest.mark.parametrize(("name", "shown"), [("name_events", "house3/"), ("compare_methods", "ridge: accuracy 0.")])
def test_the_examples_run(name, shown):
    assert (
        shown
        in subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True, check=True).stdout
    )
