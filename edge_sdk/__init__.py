"""The meter: from samples to named appliances, and its part in a fleet."""

from typing import TYPE_CHECKING

from firmware_bridge.core.lazy import on_demand

if TYPE_CHECKING:
    from edge_sdk.app.meter import Meter
    from edge_sdk.app.plugins import register
    from edge_sdk.core.arrays import Array, Arrays
    from edge_sdk.core.observation import Labelled, Observation
    from edge_sdk.core.profile import Profile
    from edge_sdk.features.signatures import harmonics, mtf, mtf_image, vi_image
    from edge_sdk.fleet.client import FleetClient
    from edge_sdk.fleet.joining import join
    from edge_sdk.io.store.meter import MeterStore
    from edge_sdk.methods.alone import train_head
    from edge_sdk.methods.averaging import mean_request, weighted, weighted_mean
    from edge_sdk.methods.base import Contribution, Export, Sum
    from edge_sdk.methods.classifier import Classifier
    from edge_sdk.methods.method import Method
    from edge_sdk.sensing.waveform import Event, Reading, Stream
    from firmware_bridge.capture.adc import Adc
    from firmware_bridge.core.errors import Refusal
    from firmware_bridge.core.samples import Block
    from firmware_bridge.datasets import open_dataset

__all__ = [
    "Adc",
    "Array",
    "Arrays",
    "Block",
    "Classifier",
    "Contribution",
    "Event",
    "Export",
    "FleetClient",
    "Labelled",
    "Meter",
    "MeterStore",
    "Method",
    "Observation",
    "Profile",
    "Reading",
    "Refusal",
    "Stream",
    "Sum",
    "harmonics",
    "join",
    "mean_request",
    "mtf",
    "mtf_image",
    "open_dataset",
    "register",
    "train_head",
    "vi_image",
    "weighted",
    "weighted_mean",
]

if not TYPE_CHECKING:
    __getattr__ = on_demand(__name__)
