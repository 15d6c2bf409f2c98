"""The shipped model beside loads that it does not know. All of these are simulated."""

import numpy as np
import pytest

from edge_sdk.methods.fedtp.inference import infer
from edge_sdk.methods.fedtp.model import STARTER, read_model
from edge_sdk.methods.fedtp.thermostats import without_thermostats

MINUTES = np.arange(3 * 1440)
FRIDGE_W = 90.0 * (MINUTES % 50 < 18)
PUMP_W = 1900.0 * ((MINUTES + 10 * np.sin(MINUTES / 200)) % 70 > 52)


def test_pulses_that_come_all_day_are_taken_out_and_a_rare_one_stays():
    rare_w = 2400.0 * ((MINUTES > 2000) & (MINUTES < 2020))
    assert without_thermostats(150 + PUMP_W + rare_w, 60)[:-70] == pytest.approx((150 + rare_w)[:-70], abs=1)


@pytest.mark.parametrize(
    "added_w",
    [
        PUMP_W,
        (1050 + 750 * np.sin(MINUTES / 17)) * (MINUTES % 200 < 130),
        3600.0 * (MINUTES % 1440 > 1200),
        -3000 * np.sin(np.pi * (MINUTES % 1440 - 360) / 720).clip(0) * (0.7 + 0.3 * np.sin(MINUTES / 4)),
    ],
    ids=["cycling heat pump", "drifting heat pump", "car", "solar"],
)
def test_an_unknown_load_is_no_washing(added_w):
    kwh = infer(read_model(STARTER), (150 + FRIDGE_W + added_w).astype("f4"), {}).watts.sum(axis=0) / 60_000
    assert kwh[0] < 1.2 * FRIDGE_W.sum() / 60_000 and kwh[1:].sum() < 0.1
