"""A day of the total, shared out among appliances.

The network answers for each appliance alone, so two can be given the same watts. Taught appliances are served first, in
each minute the surest before the others. Then come the types that are known only by name. Such a guess counts only on
a day that shows it with confidence, and only if its watts are not mostly taken already.

All of it depends on that one day and the prompts, and so never on how much history there is.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.separator.network import Prompt, SeparatorNetwork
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
    network: SeparatorNetwork, minutes: Array, taught: Mapping[str, Prompt], guesses: Mapping[str, Prompt]
) -> Separation:
    """Share out a day.

    Args:
        network: The separator.
        minutes: Summaries, (DAY, 5), with NaN in the gaps.
        taught: The household's own appliances, by name.
        guesses: The types to look for besides.
    """
    network.drop_prompter()
    known = ~np.isnan(minutes[:, MEAN])
    minutes = without_gaps(minutes)
    features = network.encode(minutes[None])
    mean_w, most_w = minutes[:, MEAN], most_watts(minutes) * known
    # Near a time of export, panels may hide some of the load, so appliances may draw more than the meter shows.
    daylight = np.convolve(mean_w < 0, np.ones(2 * _DAYLIGHT_MINUTES + 1), "same") > 0
    available_w = np.where(daylight, most_w, mean_w * known)

    def answer(prompt: Prompt) -> tuple[Array, Array]:
        """Return the chance that an appliance is on in each minute, and its expected watts."""
        (on,), (share,) = network.decode(features, prompt)
        return on, on * share * most_w

    taught_w = dict(zip(taught, _surest_first([*map(answer, taught.values())], available_w), strict=True))

    shown = {}  # For each guess that the day shows: how far it is past its least confidence, and its watts.
    for kind, prompt in guesses.items():
        on, found_w = answer(prompt)
        confidence = on @ found_w / (found_w.sum() + 1e-6)
        least = _DOUBTED.get(kind, _LEAST_CONFIDENCE)
        if confidence > least:
            shown[kind] = ((confidence - least) / (1 - least), found_w)

    base_w = max(mean_w.min(), 0)  # What is always on is no evidence for a guess.
    switched_w = (available_w - base_w).clip(0)
    left_w = available_w - sum(taught_w.values())
    guessed_w = {}
    for kind, (_, found_w) in sorted(shown.items(), key=lambda item: -item[1][0]):
        free_w = np.minimum(found_w, (left_w - base_w).clip(0))
        if free_w.sum() > _LEAST_FREE * np.minimum(found_w, switched_w).sum():
            guessed_w[kind] = _whole(np.minimum(found_w, left_w))
            left_w = left_w - guessed_w[kind]
    return Separation(taught_w, guessed_w, set(guesses) - set(shown))


def _surest_first(answers: list[tuple[Array, Array]], available_w: Array) -> list[Array]:
    """Return each appliance's watts, when in each minute they are served in the order of their chances of being on."""
    if not answers:
        return []
    on, watts = np.array(answers).transpose(1, 0, 2)
    order = np.argsort(-on, axis=0, kind="stable")
    so_far_w = np.minimum(np.take_along_axis(watts, order, 0).cumsum(axis=0), available_w)
    np.put_along_axis(watts, order, np.diff(so_far_w, axis=0, prepend=0), 0)
    return [*map(_whole, watts)]


def _whole(watts: Array) -> Array:
    return np.where(watts >= _LEAST_W, np.floor(watts), 0).astype(np.float32)
