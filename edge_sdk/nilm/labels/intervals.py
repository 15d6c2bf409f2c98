"""What a tap or a pair of times is about.

People label a use, and the meter sees its parts: a dishwasher's pump, its heater, and a fridge that ran meanwhile. On
both kinds of meter it is the separator that says which parts of the power are one use of one appliance.
"""

from dataclasses import dataclass

import numpy as np

from edge_sdk.methods.separator.network import DAY
from edge_sdk.methods.separator.prompts import CONTEXT, match
from edge_sdk.methods.separator.types import OTHER, has_pauses, type_of, uses
from edge_sdk.nilm.watts.appliances import LabelledMinutes, minutes_between
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.names import name_key

_SAME_WATTS = 0.6  # The match from which two answers are about the same thing.
_INSIDE, _SLACK_S = 0.8, 15.0  # The share of a run that must lie in an interval, give or take so long.
_ASKED_DAYS = 7


@dataclass(frozen=True)
class Question:
    """A guess to confirm: one typical use, and all the energy that the guess had in the last week."""

    appliance: str
    from_s: float
    to_s: float
    kwh: float


def use_of(estimates: Estimates, appliance: str, shown: str, at_s: float) -> tuple[float, float] | None:
    """Return the Unix times of the whole use that a tapped run is a part of, unless that is the run alone.

    Args:
        estimates: The meter's.
        appliance: The name that the run is given.
        shown: The name that it had.
        at_s: When it began.
    """
    appliances, start = estimates.appliances(), int(at_s // 60)
    kind = appliances.kind_of(appliance)
    answers = []  # Each is a first minute, the watts from then on, and the type by which they are cut into uses.
    if has_pauses(kind):
        answers.append((*appliances.explain(appliance, start, start + 1, marked=False), kind))
    if shown and (kind == OTHER or has_pauses(kind)) and has_pauses(shown_kind := appliances.kind_of(shown)):
        shown_w = estimates.watts(start - DAY // 2, start + DAY // 2).get(shown, np.zeros(1))
        answers.insert(0 if shown == appliance else len(answers), (start - DAY // 2, shown_w, shown_kind))
    for first, watts, of_kind in answers:
        for begin, end in uses(watts, of_kind):
            if first + begin <= start + 1 and start < first + end:
                return 60.0 * (first + begin), 60.0 * (first + end)
    return None


def mistaken_for(estimates: Estimates, appliance: str, from_s: float, to_s: float) -> str:
    """Return the taught appliance that holds the very watts which a new label is about, if there is one.

    One with a label on the same minutes does not count, since two appliances may run together.
    """
    if to_s - from_s < 60:  # The rest of its minute may well be another appliance's.
        return ""
    start, stop = minutes_between(from_s, to_s)
    appliances, label = estimates.appliances(), LabelledMinutes(appliance, "", start, stop)
    first, found_w = appliances.explain(appliance, start, stop)
    inside = slice(start - first, stop - first)
    for name, watts in estimates.watts(first, first + CONTEXT).items():
        beside = any(each.appliance == name and each.overlap(label) for each in appliances.labels)
        other = name in appliances.kinds and name_key(name) != name_key(appliance)
        if other and not beside and match(watts[inside], found_w[inside]) > _SAME_WATTS:
            return name
    return ""


def runs_meant(estimates: Estimates, appliance: str, from_s: float, to_s: float) -> list[int]:
    """Return the runs of a waveform meter that an interval is about: the largest, its like, and the other parts."""
    runs = estimates.runs.during(from_s, to_s)
    length_s = (runs.end_at_s - runs.at_s).clip(1e-3)
    shared_s = np.minimum(runs.end_at_s, to_s + _SLACK_S) - np.maximum(runs.at_s, from_s - _SLACK_S)
    inside = (shared_s + 1e-3 >= _INSIDE * length_s) & (runs.delta_w > 0)
    around = (shared_s >= (to_s - from_s) / 2) & (runs.delta_w > 0)
    runs = runs[inside if inside.any() else around]
    if not len(runs):
        return []
    meant = runs.group == runs.group[runs.kwh.argmax()]
    if not meant.all():
        first, found_w = estimates.appliances().explain(appliance, *minutes_between(from_s, to_s))
        so_far_kwh = np.r_[0, found_w.cumsum()] / 60_000
        edges_s = 60.0 * (first + np.arange(len(so_far_kwh)))
        for group in set(runs.group[~meant].tolist()):  # It is a part if the separator finds it on top of the others.
            own = runs[runs.group == group]
            found_kwh = (np.interp(own.end_at_s, edges_s, so_far_kwh) - np.interp(own.at_s, edges_s, so_far_kwh)).sum()
            beside_s = np.minimum.outer(own.end_at_s, runs.end_at_s) - np.maximum.outer(own.at_s, runs.at_s)
            beside_kwh = beside_s.clip(0).sum(axis=0) @ (meant * runs.delta_w) / 3.6e6
            meant |= (runs.group == group) & (found_kwh - beside_kwh > _SAME_WATTS * own.kwh.sum())
    return list(runs.id[meant].tolist())


def likelier(estimates: Estimates, nearer: str, other: str, from_s: float, to_s: float, watts: float) -> str:
    """Return which of two appliances a waveform meter's run is, if its waveform fits both.

    A dishwasher's heater looks like a kettle. It is the dishwasher's if the separator finds a wash around it.
    """
    machines = [name for name in (nearer, other) if has_pauses(type_of(name))]
    start, stop = minutes_between(from_s, to_s)
    for name in machines:
        first, found_w = estimates.appliances().explain(name, start, stop, marked=False)
        if found_w[start - first : stop - first].max() > _SAME_WATTS * watts:
            return name
    return other if machines == [nearer] else nearer


def questions(estimates: Estimates) -> list[Question]:
    """Return the separator's guesses of the newest week, the most kWh first."""
    stop = estimates.minutes.newest()
    start, found = stop - _ASKED_DAYS * DAY, []
    if not (watts := estimates.watts(start, stop)):
        return []
    appliances = estimates.appliances()
    for name, own_w in watts.items():
        whole = [(on, off) for on, off in uses(own_w, appliances.kind_of(name)) if on > 0 and off < len(own_w) - 1]
        if whole and name not in appliances.kinds:
            by_energy = np.argsort([own_w[on:off].sum() for on, off in whole])
            begin, end = whole[by_energy[3 * len(whole) // 4]]  # The smallest are the likeliest to be mistakes.
            found.append(Question(name, 60.0 * (start + begin), 60.0 * (start + end), float(own_w.sum()) / 60_000))
    return sorted(found, key=lambda question: -question.kwh)
