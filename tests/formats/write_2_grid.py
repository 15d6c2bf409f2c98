"""Write 2/grid.npy: what the encoder `builtin` made of one waveform. Run it with the code of commit 367b140."""

from pathlib import Path

import numpy as np

from coordinator.config.encoders import EncoderSettings
from coordinator.training.encoders import provision
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.plugin import _fixed_observation

maps = [feature_map(*provision(kind, "builtin", [], EncoderSettings())) for kind in ("vi", "mtf")]
np.save(Path(__file__).parent / "2" / "grid.npy", np.concatenate([each([_fixed_observation()]) for each in maps]))
