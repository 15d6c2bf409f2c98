"""The coordinator's own data: the public set, whose labels nothing reads, and the validation set."""

import logging
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.observation import Labelled, Observation
from edge_sdk.methods.shipped import Priors, shipped_classifier, shipped_priors
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import PowerSet
from firmware_bridge.datasets import open_dataset
from firmware_bridge.simulation import simulate_cycles

LARGEST_SET = 8192
"""A larger set is thinned at random to this. It is twice the public set of the FedKD paper."""

# Meters of some methods fetch the public set, at several kB an observation.
_PUBLIC_PER_APPLIANCE = 16
_VALIDATION_PER_APPLIANCE = 8

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reference:
    """Observations that belong to no meter."""

    public: list[Observation]
    validation: list[Labelled]
    simulated: bool
    """Whether the validation set is simulated, so that it shows only gross failures."""
    prior: Priors | None = None
    """By supply and feature map, the sums behind the shipped model. An experiment has none, or its own."""


def load_reference(public: str, validation: str, seed: int = 0) -> Reference:
    """Read both sets from the paths of data sets. An empty path gives a simulated set."""
    # Seeds of their own keep the simulated sets from sharing units with each other, or with a house.
    unlabelled = _read(public, _PUBLIC_PER_APPLIANCE, seed + 7_000_001)
    labelled = [e for e in _read(validation, _VALIDATION_PER_APPLIANCE, seed + 7_000_002) if e.appliance]
    if not labelled:
        raise DataError(f"{validation} names no appliance, so it cannot validate; give a labelled data set")
    if shipped_classifier().provenance.fitted_houses(labelled):
        _log.warning(
            "the shipped model was fitted on houses of %s, so a model that starts from it scores too well there; "
            "to measure, use `fedcoord experiment`",
            validation,
        )
    simulated = validation.partition(":")[0] in ("", "simulated")
    return Reference([example.observation for example in unlabelled], labelled, simulated, shipped_priors)


def _read(path: str, per_appliance: int, seed: int) -> list[Labelled]:
    dataset = open_dataset(path) if path else simulate_cycles(per_appliance, seed)
    if isinstance(dataset, PowerSet):
        raise DataError(f"{path} holds power series; a public or validation set needs waveforms or features")
    if not (examples := observe(dataset)):
        raise DataError(f"{path}: no appliance was seen to run; give a data set with switchings or cycles")
    kept = np.sort(np.random.default_rng(seed).permutation(len(examples))[:LARGEST_SET])
    return [examples[row] for row in kept]
