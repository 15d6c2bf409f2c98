"""The signature `blocks`, and the encoder that ships."""

from dataclasses import replace

import numpy as np
import pytest

from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.features.encoders.builtin import builtin_file
from edge_sdk.features.encoders.quantities import STANDARD_COLUMNS
from edge_sdk.features.signatures import harmonics
from firmware_bridge.core.errors import DataError, SettingError
from tests.home_bench import FRIDGE

WAVEFORM, RUN = FRIDGE.seen(), {"run_s": 900.0, "period_s": 3000.0}
ROW = Observation(quantities={name: harmonics(WAVEFORM)[name] for name in STANDARD_COLUMNS})


@pytest.fixture(scope="module")
def mapping():
    return feature_map(blocks_spec(), None)


def test_a_block_that_an_observation_lacks_is_zeros_and_the_others_do_not_change(mapping):
    whole = mapping([replace(WAVEFORM, quantities=RUN)])[0]
    assert whole.dtype == np.float32 and 0.6 < np.linalg.norm(whole) <= 1
    for seen, held in (
        (ROW, {"harmonics"}),
        (WAVEFORM, {"harmonics", "vi", "mtf"}),
        (Observation(quantities=RUN), {"run"}),
    ):
        row = mapping([seen])[0]
        assert (
            mapping.accepts(seen) and {name for name, columns in mapping.blocks.items() if row[columns].any()} == held
        )
        for name in held:
            assert row[mapping.blocks[name]] == pytest.approx(whole[mapping.blocks[name]], abs=1e-6)


def test_a_mixed_batch_equals_its_rows_one_at_a_time(mapping):
    batch = [Observation(quantities=RUN), WAVEFORM, ROW]
    assert mapping(batch) == pytest.approx(np.concatenate([mapping([seen]) for seen in batch]), abs=1e-6)
    assert mapping([]).shape == (0, *mapping.shape)


def test_an_observation_with_no_block_is_not_accepted(mapping):
    for quantities in ({}, {"step_w": 100.0}, {"p_w": 100.0}, {"run_s": 0.0}, {"run_s": np.nan}):
        assert not mapping.accepts(Observation(quantities=quantities))


def test_runs_of_like_length_are_alike_and_any_length_is_bounded(mapping):
    times = (900, 1100, 30, 1e-9, np.inf)
    rows = mapping([Observation(quantities={"run_s": seconds}) for seconds in times])
    similarity = rows @ rows[0] / (rows[0] @ rows[0])
    assert similarity[1] > 0.95 and similarity[2] < 0.05
    assert np.linalg.norm(rows, axis=1) == pytest.approx(0.05**0.5)


def test_a_map_that_this_release_cannot_compute_is_refused():
    with pytest.raises(DataError, match="not the one that the model names"):
        feature_map(blocks_spec(b"another encoder"), builtin_file())
    with pytest.raises(SettingError, match="upgrade edge-sdk"):
        feature_map(FeatureSpec("blocks", "builtin", blocks_spec().parameters | {"format": 2}), None)


def test_the_encoder_is_under_a_megabyte():
    assert len(builtin_file()) <= 1_000_000
