"""The tensors of the FedKD paper's Table 5, beside the bytes that a meter moves to sum each one securely."""

from typing import Any

import numpy as np

from benchmarks.sum_rig import SumRig
from coordinator.config.settings import Rules

METERS, CLASSES, PUBLIC = 6, 7, 4052
VALUES = {"resnet_head": 513 * CLASSES, "vgg16_head": 4097 * CLASSES, "soft_labels": PUBLIC * CLASSES}


def run() -> dict[str, Any]:
    """The ratio is the float32 tensors' bytes over those of all frames, up and down: below 1, as safety costs."""
    rig = SumRig(METERS, Rules())
    rig.run([np.zeros(1)] * METERS, 1.0, {})  # The meters check each other's certificates once.
    found: dict[str, float] = {}
    for name, values in VALUES.items():
        rig.run([np.zeros(values)] * METERS, 1.0, {})
        found |= {f"{name}_kib": 4 * values / 1024, f"{name}_wire_kib": rig.bytes / METERS / 1024}
    return {"ratio": sum(found[f"{n}_kib"] for n in VALUES) / sum(found[f"{n}_wire_kib"] for n in VALUES), **found}
