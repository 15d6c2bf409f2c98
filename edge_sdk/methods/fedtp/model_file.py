"""A `fedtp` model from a file."""

from pathlib import Path

from edge_sdk.methods.fedtp.model import FedTPModel
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import DataError

STARTER = Path(__file__).with_name("starter.model")
"""Trained on four houses of UK-DALE (Kelly and Knottenbelt) and REFIT (Murray et al.), both CC BY 4.0,
and on simulated loads."""


def read_model(path: Path) -> FedTPModel:
    """Return the model in a file, ready to run."""
    saved = ModelFile.read(path)
    if (header := saved.model.header).method != "fedtp":
        taker = "fedcoord serve" if header.features.signature == "power" else "edge-sdk run"
        raise DataError(f"{path} is a model of {header.method}, not of fedtp; give it to `{taker} --model`")
    return FedTPModel.of(Learner(saved.model, saved.file))
