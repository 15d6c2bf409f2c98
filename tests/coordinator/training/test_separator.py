"""The separator's definition in torch, its training, and the files that a meter runs."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from coordinator.cli.first_day import first_day
from coordinator.training.shipped.separator import files
from edge_sdk.methods.separator.network import SHIPPED, SIDE, SeparatorNetwork, shipped_network
from edge_sdk.methods.separator.summary import summarise
from tests.home_bench import house

WATTS = house(3)
TOTAL_W = sum(WATTS.values())


def test_the_files_that_ship_are_small_and_compute_what_the_definition_does():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir() if file.suffix in (".onnx", ".npy")) < 7e6
    day, marks = summarise(TOTAL_W[:8640])[None], np.zeros((2, SIDE), "f4")
    around, marks[0, 96:99], marks[1, 50:130] = np.array([day[0, 84:276], day[0, 550:742]]), 1, -1
    network = shipped_network()
    ours = network.decode(network.encode(day), network.prompt(network.vectors[2], around, marks))
    theirs = files.read(SHIPPED)(*map(torch.tensor, (day, around[None], marks[None], [2])))
    np.testing.assert_allclose(ours, [logits.sigmoid().detach() for logits in theirs], atol=1e-4)


def test_training_sees_the_minutes_that_a_meter_does():
    np.testing.assert_allclose(summarise(torch.tensor(TOTAL_W), torch), summarise(TOTAL_W), atol=1e-3)


@pytest.mark.slow
def test_the_command_trains_on_from_the_weights_that_ship(tmp_path):
    rows = zip(1_700_000_000 + 10 * np.arange(len(TOTAL_W)), TOTAL_W, WATTS["kettle"], strict=True)
    (tmp_path / "house.csv").write_text("time,aggregate,kettle\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    words = [tmp_path / "house.csv", "--out", tmp_path, "--minutes", 1e-4, "--appliances", 30]
    done = CliRunner().invoke(first_day, ["separator", *map(str, words)], catch_exceptions=False)
    assert "Trained on 8 made-up houses" in done.output
    before, after = (
        each.encode(summarise(TOTAL_W[:8640])[None]) for each in (shipped_network(), SeparatorNetwork(tmp_path))
    )
    assert (after != before).any() and after == pytest.approx(before, abs=0.2)
