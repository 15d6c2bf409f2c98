from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from coordinator.research.experiment.plan_files import read_plans
from coordinator.research.experiment.training import _lowered_minimums
from edge_sdk import Method
from firmware_bridge.core.errors import SettingError

SETTINGS = """
format = 1
method = "local, fedavg"
seeds = 3

[fedavg]
rounds = 7
epochs = 2

[variant.brief]
method = "fedavg"
encoder = "raw"
rounds = 1

[table.skewed]
split = "dirichlet"
alpha = 1

[table.ablation]
title = "Fewer rounds"
method = ["brief", "fedavg", "central"]
seeds = 4
fedavg.epochs = 5
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "paper.toml").write_text(SETTINGS)
    return tmp_path / "paper.toml"


def test_tables_override_the_top_of_the_file(config):
    skewed, ablation = read_plans(config, {})
    assert (skewed.title, skewed.method, skewed.seeds, skewed.alpha) == ("skewed", ("local", "fedavg"), 3, 1)
    assert (ablation.title, ablation.seeds) == ("Fewer rounds", 4)
    assert ablation.settings["fedavg"] == {"rounds": 7, "epochs": 5}


def test_flags_override_tables_and_set_overrides_flags(config):
    assignments = ["fedavg.epochs=9", "alpha = 0.5", "fedavg.server=yogi", "fedavg.hidden=[8, 4]"]
    [plan] = read_plans(config, {"seeds": 1, "alpha": 0.2}, assignments, only=["ablation"])
    assert (plan.seeds, plan.alpha) == (1, 0.5)
    assert plan.settings["fedavg"] == {"rounds": 7, "epochs": 9, "server": "yogi", "hidden": [8, 4]}


def test_baselines_train_as_the_first_federated_row(config):
    skewed, ablation = read_plans(config, {})
    assert [(e.method, e.mode) for e in skewed.entries("ridge")] == [
        ("fedavg", "local"),
        ("fedavg", "federated"),
    ]
    brief, whole, central = ablation.entries("ridge")
    assert (brief.settings["rounds"], brief.encoders) == (central.settings["rounds"], central.encoders) == (1, ("raw",))
    assert (whole.settings["rounds"], whole.encoders) == (7, ())


def test_a_file_saved_on_windows_gives_the_same_plans(config, tmp_path):
    (tmp_path / "windows.toml").write_text(SETTINGS, encoding="utf-8-sig", newline="\r\n")
    assert read_plans(tmp_path / "windows.toml", {}) == read_plans(config, {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seeds = ", "is not TOML"),
        ("format = 2", "has format 2"),
        ("seed = 3", "did you mean 'seeds'"),
        ("seeds = 0", "seeds must be from 1"),
        ("[fedagv]\nrounds = 1", "did you mean 'fedavg'"),
        ("[table.a]\nmethod = 'fedcapc'", "table a: .*did you mean 'fedcacp'"),
        ("[[table]]\nseeds = 1", r"\[table.NAME\]"),
        ("[variant.a]\nrounds = 1", "the method of variant 'a'"),
        ("[variant.local]\nmethod = 'fedavg'", "has a method's name"),
        ("[variant.a]\nmethod = 'fedavg'\nencoder = 3", "encoder of variant 'a'"),
        ("method = 'local,local'", "named twice"),
        ("a = " + "[" * 100_000, "is not TOML"),
        ("#" * 2_000_000, "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(config, text, cause):
    config.write_text(text)
    with pytest.raises(SettingError, match=f"paper.toml.*{cause}"):
        read_plans(config, {})


def test_wrong_flags_are_refused(config):
    with pytest.raises(SettingError, match="has skewed, ablation"):
        read_plans(config, {}, only=["missing"])
    with pytest.raises(SettingError, match=r"TABLE\.NAME=VALUE"):
        read_plans(None, {}, ["fedavg.rounds"])
    with pytest.raises(SettingError, match="did you mean 'rounds'"):
        read_plans(None, {"method": "fedavg"}, ["fedavg.round=3"])[0].entries("ridge")


@pytest.mark.parametrize("name", ["fedcacp", "fedcacp-images", "fedfd", "fedkd", "fedtp"])
def test_each_paper_has_a_settings_file_that_reads(name):
    plans = read_plans(Path(__file__).parents[3] / "examples" / f"{name}.toml", {})
    assert name.partition("-")[0] in {entry.method for plan in plans for entry in plan.entries("ridge")}


def test_a_trial_lowers_only_the_minimums_of_sums_and_not_a_plugins_setting_of_the_same_name():
    @dataclass(frozen=True)
    class Picky(Method):
        min_examples: int = 500

    assert _lowered_minimums(Picky(exact_sums=True), np.array([[4, 4], [4, 0]]), None) == {"min_holders": 1}
