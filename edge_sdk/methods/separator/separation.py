"""A day of the total, shared out among appliances.

The network answers for each appliance alone, so two can claim the same watts. Taught appliances are served first, in
each minute the surest before the others. Then come the types that are known only by name. Such a guess counts only on
a day that shows it with confidence, and only if its watts are not mostly taken already.

All of it depends on that one day and the prompts, and so never on how much history there is.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.separator.network import Network, Prompt
from edge_sdk.methods.separator.summary import MEAN, without_gaps

# These were chosen on the training houses and on made-up ones. A large plain load could be any of the doubted types.
_LEAST_CONFIDENCE = 0.5
_DOUBTED = {"air conditioner": 0.7, "heat pump": 0.7} | dict.fromkeys(
    ("EV charger", "electric shower", "water heater", "electric heater"), 0.9
)
_LEAST_FREE = 0.4
_LEAST_W = 5.0  # The network's answer for an appliance that is off is near zero, and never zero.
_HIDDEN_BASE_W = 300.0  # What the network takes a house to use while it exports the most.
_DAYLIGHT_MINUTES = 240  # Panels with no clamp are taken to generate for this long before and after any export.


@dataclass(frozen=True)
class Separation:
    """Whole watts in each minute, and 0 in a gap."""

    taught_w: dict[str, Array]
    guessed_w: dict[str, Array]
    absent: set[str]
    """The guesses that the day does not show, whatever else is taught."""


def most_watts(minutes: Array) -> Array:
    """Return the power of which the network gives a share: the total, or more if the house exports."""
    mean_w = minutes[:, MEAN]
    lowest_w = mean_w.min()
    return np.asarray(mean_w + (_HIDDEN_BASE_W - lowest_w if lowest_w < 0 else 0))


def separate(
    network: Network, minutes: Array, taught: Mapping[str, Prompt], guesses: Mapping[str, Prompt]
) -> Separation:
    """Share out a day.

    Args:
        network: The separator.
        minutes: Summaries, (DAY, 5), with NaN in the gaps.
        taught: The household's own appliances, by name.
        guesses: The types to look for besides.
    """
    network.drop_prompter()
    known, minutes = ~np.isnan(minutes[:, MEAN]), without_gaps(minutes)
    features, mean_w, most_w = network.encode(minutes[None]), minutes[:, MEAN], most_watts(minutes) * known
    daylight = np.convolve(mean_w < 0, np.ones(2 * _DAYLIGHT_MINUTES + 1), "same") > 0
    left_w = np.where(daylight, most_w, mean_w * known)

    def claim(prompt: Prompt) -> tuple[Array, Array]:
        (on,), (share,) = network.decode(features, prompt)
        return on, on * share * most_w

    taught_w = {}
    if taught:
        on, claims_w = np.array([claim(prompt) for prompt in taught.values()]).transpose(1, 0, 2)
        order = np.argsort(-on, axis=0, kind="stable")
        so_far_w = np.minimum(np.take_along_axis(claims_w, order, 0).cumsum(axis=0), left_w)
        np.put_along_axis(claims_w, order, np.diff(so_far_w, axis=0, prepend=0), 0)
        taught_w = dict(zip(taught, map(_whole, claims_w), strict=True))

    shown = {}
    for kind, prompt in guesses.items():
        on, claim_w = claim(prompt)
        confidence, least = on @ claim_w / (claim_w.sum() + 1e-6), _DOUBTED.get(kind, _LEAST_CONFIDENCE)
        if confidence > least:
            shown[kind] = ((confidence - least) / (1 - least), claim_w)

    guessed_w, base_w = {}, max(mean_w.min(), 0)
    switched_w, left_w = (left_w - base_w).clip(0), left_w - sum(taught_w.values())
    for kind, (_, claim_w) in sorted(shown.items(), key=lambda item: -item[1][0]):
        if np.minimum(claim_w, (left_w - base_w).clip(0)).sum() > _LEAST_FREE * np.minimum(claim_w, switched_w).sum():
            guessed_w[kind] = _whole(np.minimum(claim_w, left_w))
            left_w = left_w - guessed_w[kind]
    return Separation(taught_w, guessed_w, set(guesses) - set(shown))


def _whole(watts: Array) -> Array:
    return np.where(watts >= _LEAST_W, np.floor(watts), 0).astype(np.float32)
