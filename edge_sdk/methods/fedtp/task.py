"""The task of finding each appliance's ON and OFF in a series of total power.

An example is one reading: `x` is the total, and `y` each appliance's submeter, NaN where it has none. Rows are
consecutive in time. An appliance that a house does not submeter is unknown, not OFF, so it is masked everywhere.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods.base import Evaluation, Examples
from edge_sdk.methods.fedtp.inference import infer
from edge_sdk.methods.fedtp.model import TAUGHT, FedTPModel
from edge_sdk.methods.fedtp.series import examples_of, labels
from edge_sdk.methods.fedtp.settings import FROZEN, WHOLE, FedTPSettings
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.tasks import Task, log_loss
from firmware_bridge.core.recorded import PowerSeries

_HELD_OUT_PARTS, _MOST_HELD_OUT = 10, 10_080  # The last tenth of a series, and a week of minutes at most.


class SeriesTask(Task):
    """For `FedTP` and its subclasses. Its classes are the method's own appliances, not the fleet's vocabulary."""

    signatures = ("power",)
    encoders = (WHOLE, FROZEN)

    def __init__(self, method: SumSettings, vocabulary: Sequence[str] = ()) -> None:
        assert isinstance(method, FedTPSettings)
        super().__init__(method, method.appliances)
        self.settings: FedTPSettings = method

    def true_states(self, examples: Examples) -> Array:
        """Return time × appliances: 1 for ON, 0 for OFF, NaN where unknown."""
        return labels(examples, self.settings)

    def holdings(self, examples: Examples) -> Array:
        return np.asarray((self.true_states(examples) == 1).any(axis=0))

    def size(self, examples: Examples) -> int:
        return int(np.count_nonzero(~np.isnan(self.true_states(examples)).all(axis=1)))

    def only(self, examples: Examples, classes: Sequence[int]) -> Examples:
        admitted = np.isin(np.arange(len(self.names)), classes)
        return Examples(examples.x, np.where(admitted, examples.y, np.float32(np.nan)))

    def held_out(self, examples: Examples) -> Array:
        return np.arange(len(examples))[::-1] < min(len(examples) // _HELD_OUT_PARTS, _MOST_HELD_OUT)

    def evaluate(self, learner: Learner, examples: Examples) -> Evaluation:
        truth, chance = self.true_states(examples), learner.predict(examples.x, {})
        losses = log_loss(np.where(truth == 1, chance, 1 - chance))
        losses[np.isnan(truth) | ~learner.arrays[TAUGHT]] = np.nan
        on, said = truth == 1, (chance > self.settings.on_probability) & ~np.isnan(truth)
        f1 = 2 * (on & said).sum() / (on.sum() + said.sum()) if (on | said).any() else 1.0
        return Evaluation(float(f1), losses.ravel(), math.log(2))

    # What an experiment on whole houses needs besides.

    def trial_defaults(self, period_s: float) -> dict[str, Any]:
        """Return the settings that suit houses that are read every `period_s` seconds at the slowest."""
        # The model that ships was trained on public houses, which may be the very ones tested.
        return {"start_from": "nothing", "period_s": max(60.0, period_s)}

    def examples(self, series: PowerSeries) -> Examples:
        """Return a house's readings at the model's period."""
        return examples_of(series, self.settings)

    def pooled(self, houses: Sequence[Examples]) -> tuple[Examples, dict[str, Any]]:
        """Return the houses as one series, and the settings that train on it for as long as they would together."""
        window = self.settings.window  # A gap of this length keeps any window from spanning two houses.
        gap = Examples(np.full(window, np.nan, "f4"), np.full((window, len(self.names)), np.nan, "f4"))
        parts = [part for house in houses for part in (house, gap)]
        joined = Examples(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))
        return joined, {"steps": self.settings.steps * len(houses)}

    def estimate(self, learner: Learner, total_w: Array, personal: Arrays) -> tuple[Array, Array]:
        """Return time × appliances twice: the states that a model finds in a total, and the watts."""
        found = infer(FedTPModel.of(learner), total_w, personal)
        return found.on, found.watts
