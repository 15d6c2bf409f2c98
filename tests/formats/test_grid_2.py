"""Stored models whose encoder `builtin` names no file still get the features that they were trained on."""

from pathlib import Path

import numpy as np

from edge_sdk.core.profile import FeatureSpec
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.plugin import _fixed_observation


def test_a_stored_map_computes_the_grid_that_its_release_did():
    for kind, expected in zip(("vi", "mtf"), np.load(Path(__file__).parent / "2" / "grid.npy"), strict=True):
        stored = feature_map(FeatureSpec(kind, "builtin", {"side": 32, "size": 256, "power": True}), None)
        np.testing.assert_allclose(stored([_fixed_observation()])[0], expected, atol=1e-5)
