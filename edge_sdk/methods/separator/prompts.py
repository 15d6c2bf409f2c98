"""From an appliance's labels to the prompt that describes it.

People's times are often wide, so each interval is first cut down to the use that it is about. One in which the power
hardly moved is dropped. The network takes three intervals at most, so if more are left, each is tried alone, and those
are kept whose answers agree best with the others'.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.separator.network import MOST_NO, MOST_YES, SIDE, Prompt, SeparatorNetwork
from edge_sdk.methods.separator.separation import most_watts
from edge_sdk.methods.separator.summary import HIGH, LOW, MEAN, TICKS, summarise, without_gaps
from edge_sdk.methods.separator.types import OTHER, TYPES, has_pauses, on_watts, uses

CONTEXT = 2 * SIDE
"""The minutes around an interval on which labels are tried."""
_LEAD = 16  # The minutes that the network sees before an interval that is too long for it.
_SLACK = 3  # Minutes by which a use may differ from the interval that it fills.
_PART, _MOST_OF = 0.3, 0.6  # Shares of the energy in an interval: for a part of its use, and for all of it.
_QUIET_W = 200.0
_USUAL_MINUTES = {"kettle": (2, 3, 4), "microwave": (1, 2, 4), "electric shower": (4, 8, 12), OTHER: (1, 4, 15)}
_MARGIN = (CONTEXT - SIDE) // 2


@dataclass(frozen=True, eq=False)
class Interval:
    """Some minutes that a label is about, in their surroundings."""

    minutes: Array
    """Summaries, (CONTEXT, 5), with NaN in the gaps."""
    inside: Array
    """Which of them the label is about."""

    @staticmethod
    def context_start(start: int, stop: int) -> int:
        """Return the first minute of the surroundings of the minutes from `start` up to `stop`."""
        return start - max(_LEAD, (SIDE - (stop - start)) // 2) - _MARGIN

    @classmethod
    def of(cls, minutes: Array, start: int, stop: int) -> "Interval":
        """Return the interval from `start` up to `stop`, given the summaries from its `context_start` on."""
        numbers = cls.context_start(start, stop) + np.arange(CONTEXT)
        return cls(minutes, (numbers >= start) & (numbers < stop))

    @classmethod
    def made_up(cls, watts: float, minutes: int) -> "Interval":
        """Return a steady use of so many watts and minutes, in a quiet house."""
        start = CONTEXT // 2 - minutes // 2
        ticks_w = np.full(CONTEXT * TICKS, _QUIET_W)
        ticks_w[start * TICKS + TICKS // 3 :][: minutes * TICKS] += watts
        return cls(summarise(ticks_w), (np.arange(CONTEXT) >= start) & (np.arange(CONTEXT) <= start + minutes))

    @property
    def span(self) -> tuple[int, int]:
        """Its first row, and the one after its last."""
        rows = np.flatnonzero(self.inside)
        return int(rows[0]), int(rows[-1]) + 1

    @property
    def swing_w(self) -> float:
        """How far the power moved, from the minute before it to the minute after."""
        rows = np.convolve(self.inside, np.ones(3), "same") > 0
        if np.isnan(self.minutes[self.inside, MEAN]).all():
            return 0.0
        return float(np.nanmax(self.minutes[rows, HIGH]) - np.nanmin(self.minutes[rows, LOW]))


def lesson_intervals(kind: str, watts: float) -> list[Interval]:
    """Return what stands for a lesson of a few seconds, which shows an appliance's size but not how long it runs.

    It shows next to nothing of a type whose uses have several parts.
    """
    lengths = () if has_pauses(kind) else _USUAL_MINUTES.get(kind, (10, 20, 40))
    return [Interval.made_up(watts, minutes) for minutes in lengths]


def prompt_of(
    network: SeparatorNetwork, vector: Array, yes: Sequence[Interval] = (), no: Sequence[Interval] = ()
) -> Prompt:
    """Return the prompt of a type's vector, with intervals in which the appliance ran and in which another did."""
    if not (yes or no):
        return replace(network.unmarked, vector=network.unmarked.vector + vector)
    around, marks = [], []
    for interval, sign in (*((each, 1) for each in yes), *((each, -1) for each in no)):
        start, stop = interval.span
        numbers = Interval.context_start(start, stop) + _MARGIN + np.arange(SIDE)
        around.append(without_gaps(interval.minutes)[numbers.clip(0, CONTEXT - 1)])
        marks.append(sign * ((numbers >= start) & (numbers < stop)))
    return network.prompt(vector, np.array(around), np.array(marks))


def found_watts(network: SeparatorNetwork, prompts: Sequence[Prompt], intervals: Sequence[Interval]) -> Array:
    """Return the watts that each prompt finds around each interval, (prompts, intervals, CONTEXT)."""
    found = np.zeros((len(prompts), len(intervals), CONTEXT), np.float32)
    for column, interval in enumerate(intervals):
        minutes = without_gaps(interval.minutes)
        features = network.encode(minutes[None])
        most_w = most_watts(minutes) * ~np.isnan(interval.minutes[:, MEAN])
        for row, prompt in enumerate(prompts):
            on, share = network.decode(features, prompt)
            found[row, column] = on[0] * share[0] * most_w
    return found


def match(one_w: Array, other_w: Array) -> Array:
    """Return how well two series agree along their last axis: 1 if they are equal, and 0 if they never overlap."""
    return np.asarray(np.minimum(one_w, other_w).sum(-1) / (np.maximum(one_w, other_w).sum(-1) + 1e-6))


def tightened(network: SeparatorNetwork, vectors: Array, kind: str, interval: Interval) -> Interval:
    """Return the use that an interval is about: what the network finds there with it, or by a type's name alone."""
    start, stop = interval.span

    def uses_inside(prompts: Sequence[Prompt], kinds: Sequence[str]) -> list[tuple[float, int, int]]:
        """Return the energy in watt-minutes, the start and the stop of each use that lies within the interval."""
        found = []
        for watts, of_kind in zip(found_watts(network, prompts, [interval])[:, 0], kinds, strict=True):
            for begin, end in uses(watts, of_kind):
                if start - _SLACK <= begin and end <= stop + _SLACK:
                    found.append((float(watts[begin:end].sum()), begin, end))
        return found

    # First what the label finds of itself, less crumbs. If that fills the interval, the person's times were right.
    own = uses_inside([prompt_of(network, vectors[TYPES.index(kind)], [interval])], [kind])
    own = [use for use in own if use[0] >= _PART * max(own)[0]]
    best = (sum(use[0] for use in own), own[0][1], own[-1][2]) if own else (0.0, start, stop)
    if own and best[1] - start < _SLACK and stop - best[2] < _SLACK:
        return interval
    # Otherwise a wide label may have taught the wrong thing, so a type's name gets the say if it finds most as much.
    kinds = TYPES[1:] if kind == OTHER else [kind]
    named = max(uses_inside([prompt_of(network, vectors[TYPES.index(each)]) for each in kinds], kinds), default=best)
    _, begin, end = named if named[0] >= _MOST_OF * best[0] else best
    return replace(interval, inside=(np.arange(CONTEXT) >= begin) & (np.arange(CONTEXT) < end))


def best_prompt(
    network: SeparatorNetwork,
    vectors: Array,
    kind: str,
    yes: Sequence[Interval],
    no: Sequence[Interval],
) -> Prompt:
    """Return the prompt of the intervals that explain the others best. Both lists have the newest first."""
    vector = vectors[TYPES.index(kind)]
    yes = [tightened(network, vectors, kind, interval) for interval in yes]
    yes = [interval for interval in yes if interval.swing_w >= on_watts(kind)]
    if len(yes) > MOST_YES:
        found = found_watts(network, [prompt_of(network, vector, [interval]) for interval in yes], yes)
        own_w = np.array([found[row, row] for row in range(len(yes))])
        agreement = match(found, own_w).sum(axis=1)
        yes = [yes[row] for row in np.argsort(-agreement, kind="stable")[:MOST_YES]]
    return prompt_of(network, vector, yes, no[:MOST_NO])
