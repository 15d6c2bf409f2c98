"""Made-up houses to train on, a batch at a time and on the training device.

Each is built around one *target* appliance: a real house's unmetered rest, up to eight other appliances, noise, and at
times solar panels or a slow meter. The target comes with its type, with marked uses, or with both.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from coordinator.training.shipped.separator.appliances import MINUTES
from coordinator.training.shipped.separator.bank import KEPT_USES, LEEWAY, Bank
from edge_sdk.methods.separator.network import DAY, MOST_NO, MOST_YES, SIDE
from edge_sdk.methods.separator.summary import TICKS, summarise
from edge_sdk.methods.separator.types import TYPES

_OTHERS, _LENGTH = 8, MINUTES * TICKS


class HouseBatch(NamedTuple):
    """The first four are what `Separator.forward` takes."""

    day: Tensor
    around: Tensor
    marks: Tensor
    kind: Tensor
    target_w: Tensor
    """The truth, (n, DAY)."""
    usual_w_minutes: Tensor
    """The target's energy on an average day, by which errors are weighed."""


def draw(bank: Bank, n: int) -> HouseBatch:
    """Return `n` houses. The bank's columns are tensors here, on torch's default device."""
    watts, kinds, rests_w, has_house, uses, use_counts, backgrounds_w = (torch.as_tensor(column) for column in bank)
    target, others = torch.randint(len(watts), (n,)), torch.randint(len(watts), (n, _OTHERS))

    # What the network is told of the target: its type (0 is none), and how many labels. A type alone may be absent.
    kind = kinds[target] * _chance(0.7, n)
    labels = torch.minimum(
        use_counts[target], torch.where(_chance(0.6, n), MOST_YES, torch.randint(MOST_YES, (n,)) + 1)
    )
    labels = labels * ~((kind > 0) & _chance(0.25, n))
    absent = (labels == 0) & (kind != TYPES.index("fridge")) & _chance(0.3, n)
    kind = torch.where((labels > 0) & _chance(0.08, n), torch.randint(len(TYPES), (n,)), kind)  # A name may mislead.

    # Who else is in the house. A real target may stay in its own. Another of its type would make the task unfair.
    at_home = has_house[target] & _chance(0.3, n)
    same_type = (
        (kinds[others] == kinds[target, None]) & (kinds[others] > 0) & ((labels == 0) | _chance(0.8, n))[:, None]
    )
    busy = torch.rand(n, _OTHERS) < torch.rand(n, 1) * 0.8 + 0.1
    present = busy & ~same_type & (others != target[:, None]) & ~at_home[:, None]

    # The labelled intervals, (n, MOST_YES + MOST_NO, 2), each with 1 for the target, -1 for another, or 0 for unused.
    own = uses[target[:, None], (torch.randint(KEPT_USES, (n, 1)) + torch.arange(MOST_YES)) % KEPT_USES]
    spans = torch.cat([own, uses[others[:, :MOST_NO], torch.randint(KEPT_USES, (n, MOST_NO))]], 1)
    signs = torch.cat([1.0 * (torch.arange(MOST_YES) < labels[:, None]), -1.0 * present[:, :MOST_NO]], 1)
    signs[:, MOST_YES:] *= _chance(0.7, n, MOST_NO)
    around, marked = _roughly(spans)

    # The watts in each tick of the day to explain, followed by those around each interval.
    day = MINUTES - DAY - torch.randint(LEEWAY, (n, 1)) + torch.arange(DAY)
    ticks = (torch.cat([day, around.flatten(1)], 1)[..., None] * TICKS + torch.arange(TICKS)).flatten(1)
    target_w = watts[target[:, None], ticks].float() * ~absent[:, None]
    rest_w = backgrounds_w[torch.randint(len(backgrounds_w), (n, 1)), ticks] * (torch.rand(n, 1) * 1.4 + 0.05)
    shifts = torch.randint(_LENGTH, (n, _OTHERS)) * (torch.arange(_OTHERS) >= MOST_NO)  # Marked ones stay in place.
    others_w = watts[others[..., None], (ticks[:, None] + shifts[..., None]) % _LENGTH] * present[..., None]
    rest_w = rest_w + torch.rand(n, 1) ** 3 * 500 + others_w.sum(1, dtype=torch.float32)
    rest_w = torch.where(at_home[:, None], rests_w[target[:, None], ticks], rest_w)
    total_w = _as_metered(target_w * (1 + 0.04 * torch.randn(n, 1)) + rest_w, ticks, has_house[target])

    day_w, around_w = total_w[:, : DAY * TICKS], total_w[:, DAY * TICKS :].reshape(n, MOST_YES + MOST_NO, -1)
    by_minute_w = target_w[:, : DAY * TICKS].reshape(n, DAY, TICKS).mean(-1)
    usual = watts[target].mean(1, dtype=torch.float32) * DAY
    return HouseBatch(
        summarise(day_w, torch), summarise(around_w, torch), marked * signs[..., None], kind, by_minute_w, usual
    )


def _chance(probability: float, *shape: int) -> Tensor:
    return torch.rand(shape) < probability


def _roughly(spans: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minutes around each use, and which of them a person has marked, at times some minutes too wide."""
    careless = _chance(0.3, len(spans), 1, 1) * (torch.rand(spans.shape) * 7 - 1).long()
    slack = careless + torch.randint(2, spans.shape)
    start, stop = spans[..., :1] - slack[..., :1], spans[..., 1:] + slack[..., 1:]
    around = (start - ((SIDE - (stop - start)) // 2).clamp(min=16) + torch.arange(SIDE)).clamp(0, MINUTES - 1)
    return around, (around >= start) & (around < stop)


def _as_metered(total_w: Tensor, ticks: Tensor, by_minute: Tensor) -> Tensor:
    """Add noise, take off solar power in some houses, and in some keep only means over 1, 4 or 16 minutes."""
    n = len(total_w)
    noise_w = torch.randn_like(total_w) * torch.rand(n, 1) * 6
    total_w = (total_w * (1 + torch.randn_like(total_w) * torch.rand(n, 1) * 0.006) + noise_w).clamp(min=1)
    weather = functional.interpolate(torch.rand(n, 1, 16) ** 2, MINUTES // 6)
    clear = functional.interpolate(1 - torch.rand(n, 1, MINUTES // 6) ** 2 * weather, _LENGTH, mode="linear")[:, 0]
    height = torch.sin(2 * math.pi * ticks / (DAY * TICKS) + torch.rand(n, 1) * 7) + torch.rand(n, 1) * 0.6 - 0.3
    panels_w = (500 + torch.rand(n, 1) * 5000) * _chance(0.08, n, 1)
    fine_w = total_w = total_w - height.clamp(min=0) * clear.gather(1, ticks) * panels_w
    luck = torch.rand(n, 1)
    for minutes, share in ((1, 0.3 + 0.55 * by_minute[:, None]), (4, 0.04), (16, 0.02)):
        means_w = fine_w.view(n, -1, minutes * TICKS).mean(-1).repeat_interleave(minutes * TICKS, 1)
        total_w = torch.where(luck < share, means_w, total_w)
    return total_w
