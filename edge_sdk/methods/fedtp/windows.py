"""Training batches: windows of one meter's series, with the paper's noise and mixing, and our remixing."""

from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, forward_filled
from edge_sdk.methods.base import Examples
from edge_sdk.methods.fedtp.distractors import distractors
from edge_sdk.methods.fedtp.series import labels
from edge_sdk.methods.fedtp.settings import FedTPSettings

_MIXED_SHARE = 0.25
_USE_SHARE = 0.3
"""Of remixed windows, those in which a given appliance is sure to run. A dishwasher is ON 3% of the time."""
_SECOND_REST_SHARE = 0.5
_POWER_SPREAD = 0.3
_TIME_SPREAD = 0.3
"""Another house's appliance draws, or lasts, between exp(-0.3) and exp(0.3) times what this one does."""


@dataclass(frozen=True)
class Batch:
    """Windows, and what the network should say of them."""

    power: Array
    """Windows × time, in units of `scale_w`."""
    targets: Array
    """Windows × outputs × time: each appliance's state, and then each one's watts as a share of `max_w`."""
    weights: Array
    """Like `targets`. Zero where the truth is unknown, and for the watts of an appliance that is OFF."""


class Windows:
    """Draws batches from a series, none of them centred on a gap."""

    def __init__(self, examples: Examples, settings: FedTPSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self._states = labels(examples, settings).T
        self._watts = np.where(self._states == 1, examples.y.T, np.float32(0))
        self._total_w = forward_filled(examples.x)  # So that the network sees no step at a gap.
        self._uses = [np.flatnonzero(states == 1) for states in self._states]
        self.labelled = np.flatnonzero(~np.isnan(self._states).all(axis=0))
        """The readings that have a total and at least one submeter."""
        self.taught = np.array([len(uses) > 0 for uses in self._uses])
        """The appliances that are ON at some point."""

    def batch(self, augment: bool = True) -> Batch:
        """Return `batch_size` windows."""
        settings = self._settings
        rows = self._rows(self.labelled)
        total_w, states, watts = self._total_w[rows], self._states[:, rows], self._watts[:, rows]
        if augment:
            if settings.remix:
                self._remix(total_w, states, watts)
            if settings.mix_alpha:
                total_w, states, watts = self._mixed(total_w, states, watts)
            sigma_w = settings.noise * settings.scale_w * self._rng.random((len(rows), 1))
            total_w = total_w + sigma_w * self._rng.standard_normal(total_w.shape)
        known, on = ~np.isnan(states), np.nan_to_num(states)
        max_w = np.array([appliance.max_w for appliance in settings.outputs])[:, None, None]
        # Mixing leaves `on` between 0 and 1, so this is the share of `max_w` that the appliance draws while it is ON.
        share = np.minimum(watts / np.maximum(on, 1e-6) / max_w, 1).clip(0)
        targets, weights = np.concatenate([on, share]), np.concatenate([known, on])
        arrays = total_w / settings.scale_w, targets.swapaxes(0, 1), weights.swapaxes(0, 1)
        return Batch(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def _rows(self, around: Array, time_spread: float = 0.0) -> Array:
        """Return windows × time of row numbers, each window holding one of the rows `around`."""
        count, window = self._settings.batch_size, self._settings.window
        offsets = np.arange(window) - self._rng.integers(window, size=(count, 1))
        rows = self._rng.choice(around, (count, 1)) + np.rint(offsets * self._factors(time_spread)).astype(int)
        clipped: Array = rows.clip(0, len(self._total_w) - 1)
        return clipped

    def _factors(self, spread: float) -> Array:
        """Return a factor for each window, from exp(-spread) to exp(spread)."""
        return np.exp(self._rng.uniform(-spread, spread, (self._settings.batch_size, 1)))

    def _some(self, share: float) -> Array:
        return self._rng.random((self._settings.batch_size, 1)) < share

    def _rest_w(self, rows: Array) -> Array:
        """Return what the house drew beside the model's appliances."""
        rest_w: Array = self._total_w[rows] - self._watts[:, rows].sum(axis=0)
        return rest_w

    def _remix(self, total_w: Array, states: Array, watts: Array) -> None:
        """Make some windows into other homes: each appliance from another time, and loads that this one lacks."""
        chosen = self._some(self._settings.remix)[:, 0]
        second = self._some(_SECOND_REST_SHARE) * self._rng.random((len(chosen), 1))
        rest_w = (total_w - watts.sum(axis=0)) * self._factors(_POWER_SPREAD)
        rest_w += second * self._rest_w(self._rows(self.labelled, _TIME_SPREAD))
        rest_w += distractors(len(chosen), np.arange(self._settings.window) * self._settings.period_s / 60, self._rng)
        for number, uses in enumerate(self._uses):
            if len(uses):
                rows = self._rows(self.labelled, _TIME_SPREAD)
                rows = np.where(self._some(_USE_SHARE), self._rows(uses, _TIME_SPREAD), rows)
                # Where the first window's state is unknown, the appliance may still be in the rest.
                states[number, chosen] = (self._states[number, rows] + 0 * states[number])[chosen]
                watts[number, chosen] = (self._watts[number, rows] * self._factors(_POWER_SPREAD))[chosen]
        total_w[chosen] = (rest_w + watts.sum(axis=0))[chosen]

    def _mixed(self, *arrays: Array) -> list[Array]:
        """Section 3.3: x = λ·xᵢ + (1 − λ)·xⱼ with λ ~ Beta(α, α), and the same for the labels."""
        alpha, chosen = self._settings.mix_alpha, self._some(_MIXED_SHARE)
        share = self._rng.beta(alpha, alpha, chosen.shape)
        return [np.where(chosen, share * a + (1 - share) * np.roll(a, 1, axis=-2), a) for a in arrays]
