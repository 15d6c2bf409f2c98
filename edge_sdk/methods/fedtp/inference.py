"""From total power to each appliance's state and watts."""

from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.methods.fedtp.model import SOURCE, FedTPModel
from edge_sdk.methods.fedtp.series import states
from edge_sdk.methods.fedtp.thermostats import WASHERS, without_clouds, without_thermostats


@dataclass(frozen=True)
class Estimate:
    """Time × appliances. Both are NaN where the total was not measured."""

    on: Array
    """1 or 0."""
    watts: Array


def infer(model: FedTPModel, total_w: Array, personal: Arrays) -> Estimate:
    """Run the network, and clean its states with each appliance's minimum durations.

    Args:
        model: The model.
        total_w: The house's watts at the model's period. NaN is a gap.
        personal: This meter's own copy of the model, or nothing.
    """
    settings = model.settings
    # A model that knows a heat pump, or that this house's submeters have fitted, needs to see everything.
    usual = SOURCE not in personal and set(model.keys) <= {"fridge", "freezer", *WASHERS}
    judged_w = without_thermostats(total_w, settings.period_s) if settings.guards and usual else total_w
    chance, watts = model.estimate(judged_w, personal)
    on = np.empty_like(chance)
    for column, appliance in enumerate(settings.outputs):
        on[:, column] = states(chance[:, column], settings.on_probability, appliance.min_on, appliance.min_off)
        if settings.guards and appliance.keys[0] in WASHERS:
            on[:, column] = without_clouds(on[:, column], watts[:, column], total_w, settings.period_s)
    watts = on * watts
    if not (total_w < 0).any():  # With solar power behind the meter, appliances can draw more than it shows.
        watts *= np.minimum(total_w / np.maximum(watts.sum(axis=1), 1e-9), 1)[:, None]
    return Estimate(on, watts)
