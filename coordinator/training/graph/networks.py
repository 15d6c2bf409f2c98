"""Each method's `predict`, for a house with no personal state, as nodes from features to probabilities."""

from typing import Any

import numpy as np

from coordinator.training.graph.nodes import Value
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.extractors import DenseExtractor, Extractor
from edge_sdk.learning.head import BIAS, WEIGHT
from edge_sdk.methods.base import KNOWN, Learner
from edge_sdk.methods.fedavg import NetworkLearner
from edge_sdk.methods.fedcacp import FedCACPLearner
from edge_sdk.methods.fedkd import FedKDLearner
from firmware_bridge.core.errors import SettingError

_NEVER = -1e30  # As a logit. Minus infinity would give NaN in a model that knows nothing.


def probabilities(learner: Learner[Any], x: Value, example: Array) -> Value:
    """Return 1 × classes. `example` is some rows of features, on which a torch network is traced and checked."""
    arrays = learner.arrays
    if "head" in arrays:
        logits = x.reshape(1, -1).over_length(1) @ (learner.settings.sharpness * arrays["head"])
    elif isinstance(learner, FedKDLearner):
        logits = _head(_extracted(learner.extractor(arrays), x, example), arrays)
    elif isinstance(learner, NetworkLearner):
        h = _extracted(learner.extractor(arrays, learner.settings), x, example)
        logits = _two_heads(learner, h) if isinstance(learner, FedCACPLearner) else _head(h, arrays)
    else:
        raise SettingError(f"{learner.header.method} is Python code and has no graph; export it as FILE.model")
    scores: Value = (logits + np.where(arrays[KNOWN], 0, _NEVER)).then("Softmax") * arrays[KNOWN]
    return scores


def _head(h: Value, arrays: Arrays) -> Value:
    return h @ arrays[WEIGHT].T + arrays[BIAS]


def _extracted(extractor: Extractor, x: Value, example: Array) -> Value:
    if isinstance(extractor, DenseExtractor):
        h, weights = x.reshape(1, -1), extractor.arrays()
        for layer in range(len(weights) // 2):
            h = (h @ weights[f"mlp.{layer}.weight"].T + weights[f"mlp.{layer}.bias"]).then("Relu")
        return h
    from coordinator.training.encoders.export import export
    from edge_sdk.learning.convolutions import TorchExtractor

    assert isinstance(extractor, TorchExtractor)
    return x.graph.network(export(extractor.frozen(), {"x": example}), x)


def _two_heads(learner: FedCACPLearner, h: Value) -> Value:
    """A new house's personal head is the fleet's, so the gate's two shares add up to the whole of `h`."""
    arrays, settings = learner.arrays, learner.settings
    if not settings.global_head:
        return _head(h, arrays)
    return _head(h, arrays) + arrays[BIAS] if settings.gated else _head(h, arrays) * 2
