import csv
from datetime import datetime, timedelta

import numpy as np
import pytest

from edge_sdk.methods.base import Examples
from edge_sdk.methods.fedtp.series import states
from edge_sdk.methods.fedtp.settings import FedTPSettings
from edge_sdk.methods.fedtp.windows import Windows
from tests.fleet_bench import cli

MINUTES = np.arange(2000)
FRIDGE_W = 90.0 * (MINUTES % 55 < 20)
TOTAL_W = 150 + FRIDGE_W + 2000 * (MINUTES % 400 < 3)


def test_short_pauses_close_and_short_uses_drop():
    found = states(np.array([9, 0, 9, 9, 0, 0, 0, 9, 0, np.nan, 0.0]), 5, min_on=2, min_off=2)
    np.testing.assert_array_equal(found, [1, 1, 1, 1, 0, 0, 0, 0, 0, np.nan, 0])


def test_an_appliance_without_a_submeter_has_no_weight_in_the_loss():
    y = np.c_[FRIDGE_W, np.full((len(MINUTES), 2), np.nan)].astype("f4")
    batch = Windows(Examples(TOTAL_W.astype("f4"), y), FedTPSettings(), np.random.default_rng(0)).batch()
    assert batch.weights[:, 0].all() and not batch.weights[:, [1, 2, 4, 5]].any()


def written(tmp_path, name, header, line):
    times = (datetime(2024, 5, 12, 12) + timedelta(minutes=int(minute)) for minute in MINUTES)
    rows = [
        line(time, watts)
        for minute, (time, watts) in enumerate(zip(times, TOTAL_W, strict=True))
        if not 700 <= minute < 760
    ]
    (tmp_path / f"{name}.csv").write_text("\n".join([header, *rows]))
    cli("edge-sdk", "states", tmp_path / f"{name}.csv", "--out", tmp_path / name)
    return (tmp_path / name / "states.csv").read_text("utf-8-sig")


@pytest.mark.user_fault("a CSV of time and watts gets nowhere")
def test_a_csv_of_time_and_watts_is_enough_however_it_was_saved(tmp_path):
    clean = written(tmp_path, "clean", "time,watts", lambda t, w: f"{t.isoformat()},{w}")
    messy = written(
        tmp_path,
        "messy",
        "Export\nZeit;Leistung (kW)",
        lambda t, w: f"{t:%d.%m.%Y %H:%M};" + f"{w / 1000}".replace(".", ","),
    )
    assert messy == clean
    rows = list(csv.DictReader(clean.splitlines()))
    assert {row["fridge"] for row in rows[700:760]} == {""}
    assert np.mean([row["fridge"] == str(int(watts > 0)) for row, watts in zip(rows, FRIDGE_W, strict=True)]) > 0.85
    days = list(csv.DictReader((tmp_path / "clean/energy.csv").read_text("utf-8-sig").splitlines()))
    assert sum(float(day["total (kWh)"]) for day in days) == pytest.approx(
        np.delete(TOTAL_W, range(700, 760)).sum() / 60_000
    )
    assert (tmp_path / "clean/plot.png").read_bytes().startswith(b"\x89PNG")
