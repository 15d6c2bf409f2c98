"""Runs frozen ONNX networks, on the fastest provider that this machine has.

onnxruntime takes some 30 MB, so it is imported only when a network is opened.
"""

import importlib.util
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.features.encoders import tensorrt
from firmware_bridge.core.errors import DataError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read once, when onnxruntime is first imported.

PROVIDERS = ("TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider")
"""Fastest first. Any other that a build offers, such as one that calls a cloud service, is never used."""
log = logging.getLogger(__name__)


def open_session(model: bytes) -> Any:
    """Return an onnxruntime session. It takes one thread, which leaves the other cores to capture."""
    import onnxruntime

    options = _options()
    providers = [name for name in PROVIDERS if name in onnxruntime.get_available_providers()]
    if PROVIDERS[0] in providers and not importlib.util.find_spec("onnx"):
        log.warning('TensorRT is not used, since it needs the [jetson] extra: pip install ".[jetson]"')
        providers.remove(PROVIDERS[0])
    settings: list[dict[str, Any]] = [{} for _ in providers]
    try:
        if PROVIDERS[0] in providers:
            model, quantised = tensorrt.symmetric(model)
            settings[0] = tensorrt.provider_options(model, onnxruntime.__version__, quantised=quantised)
        return onnxruntime.InferenceSession(model, options, providers, settings)
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise DataError(f"onnxruntime cannot load the network: {error}") from error


def cpu_session(model: Path | bytes) -> Any:
    """Return a session on one core, for a small network whose inputs vary in size. It holds no memory between runs."""
    import onnxruntime

    options = _options()
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Failures are raised; it would print them as well.
    return options


class OnnxEncoder:
    """A network from one image, 1 × 3 × side × side, to its embedding."""

    def __init__(self, model: bytes) -> None:
        self.session = open_session(model)
        self._inputs = [entry.name for entry in self.session.get_inputs()]

    def __call__(self, *inputs: Array) -> Array:
        """Return the first output, flat, for one example's inputs."""
        try:
            feed = {name: array[None] for name, array in zip(self._inputs, inputs, strict=True)}
            return np.asarray(self.session.run(None, feed)[0], np.float32).ravel()
        except Exception as error:
            raise DataError(f"onnxruntime cannot run the network: {error}") from error
