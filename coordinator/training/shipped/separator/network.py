"""The separator: a day of a house's total, and a few labelled intervals of it, give one appliance's watts.

It has three parts, since they run at different rates. The encoder reads a day, once for all appliances. The prompter
reads an appliance's labelled intervals, once for each change of label. The decoder answers for one appliance and day.
Tensors are (batch, minutes, channels).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_sdk.methods.separator.types import TYPES

WIDTH = 64
_SIZES, _SMALLEST_W, _LARGEST_W = 24, 25, 11_000
_BASE_MINUTES = 121
_UNMARKED_KEYS = 8  # What a minute attends to when it is like no marked one.


def _beside_neighbours(x: Tensor, distance: int) -> Tensor:
    """Return each minute beside those that are `distance` before and after it."""
    padded = functional.pad(x, (0, 0, distance, distance))
    return torch.cat([padded[:, : -2 * distance], x, padded[:, 2 * distance :]], -1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, heeded: Tensor | None = None) -> Tensor:
    width = WIDTH * heads // 2  # Every head has half of `WIDTH` channels.
    split = [x.reshape(x.shape[0], -1, heads, width // heads).transpose(1, 2) for x in (queries, keys, values)]
    scores = split[0] / math.sqrt(width // heads) @ split[1].transpose(2, 3)
    if heeded is not None:
        scores = scores.masked_fill(~heeded[:, None, None], -math.inf)
    return (scores.softmax(-1) @ split[2]).transpose(1, 2).flatten(2)


def _regrouped(x: Tensor, channels: int) -> Tensor:
    """Return the same numbers in rows of another length, which joins neighbouring minutes or parts them."""
    return x.reshape(x.shape[0], -1, channels)


class _Block(nn.Module):
    """A residual convolution over three minutes."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.dilation, self.norm = dilation, nn.LayerNorm(width)
        self.a, self.b = nn.Linear(3 * width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.b(functional.gelu(self.a(_beside_neighbours(self.norm(x), self.dilation))))
        return x + change


class _UNet(nn.Module):
    """Works on minutes, on four minutes and on sixteen, with attention over the whole window at the last."""

    def __init__(self) -> None:
        super().__init__()
        wide = 2 * WIDTH
        self.fine, self.down1 = _Block(WIDTH), nn.Linear(4 * WIDTH, wide)
        self.middle, self.down2 = nn.Sequential(_Block(wide), _Block(wide, 3)), nn.Linear(4 * wide, wide)
        self.coarse, self.norm = _Block(wide), nn.LayerNorm(wide)
        self.qkv, self.far, self.after = nn.Linear(wide, 3 * wide), nn.Linear(wide, wide), _Block(wide, 2)
        self.up2, self.back = nn.Linear(wide, 4 * wide), _Block(wide)
        self.up1, self.last = nn.Linear(wide, 4 * WIDTH), _Block(WIDTH, 2)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        middle = self.middle(self.down1(_regrouped(fine, 4 * WIDTH)))
        coarse = self.coarse(self.down2(_regrouped(middle, 8 * WIDTH)))
        queries, keys, values = self.qkv(self.norm(coarse)).split(2 * WIDTH, -1)
        coarse = self.after(coarse + self.far(_attend(queries, keys, values, 4)))
        middle = self.back(middle + _regrouped(self.up2(coarse), 2 * WIDTH))
        result: Tensor = self.last(fine + _regrouped(self.up1(middle), WIDTH))
        return result


class Separator(nn.Module):
    """3.1 million weights."""

    sizes: Tensor

    def __init__(self) -> None:
        super().__init__()
        wide = 2 * WIDTH
        sizes = torch.linspace(math.log(_SMALLEST_W), math.log(_LARGEST_W), _SIZES)
        self.register_buffer("sizes", sizes, persistent=False)
        self.stem, self.encoder, self.norm = nn.Linear(6 * _SIZES + 8, WIDTH), _UNet(), nn.LayerNorm(WIDTH)
        self.mark, self.marked, self.shown = nn.Linear(6, WIDTH), _UNet(), nn.LayerNorm(WIDTH)
        self.weigh = nn.Linear(WIDTH, 4)
        self.pool = nn.Sequential(nn.Linear(4 * WIDTH, wide), nn.GELU(), nn.Linear(wide, wide))
        self.kind = nn.Embedding(len(TYPES), wide)
        self.film = nn.Sequential(nn.LayerNorm(wide), nn.Linear(wide, wide), nn.GELU(), nn.Linear(wide, wide))
        self.key, self.nothing = nn.Linear(WIDTH, WIDTH), nn.Parameter(torch.zeros(1, _UNMARKED_KEYS, WIDTH))
        self.mix, self.decoder = nn.Linear(3 * WIDTH, WIDTH), _UNet()
        self.out = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2))

    def encode(self, minutes: Tensor) -> Tensor:
        """Return the features, (n, length, WIDTH), of summaries, (n, length, 5).

        Only one input depends on the level of the power, so that solar panels matter little.
        """
        mean, high, low, rise, fall = minutes.unbind(-1)
        base = -functional.max_pool1d(-mean[:, None], _BASE_MINUTES, 1, _BASE_MINUTES // 2)[:, 0]
        edged = torch.cat([mean[:, :1], mean, mean[:, -1:]], 1)
        before, after = edged[:, :-2], edged[:, 2:]
        watts = torch.stack([mean - base, high - base, mean - before, after - before, rise, fall], -1)
        # Each of the six differences becomes signed bumps over sizes on a logarithmic scale.
        distances = (watts.abs().clamp(min=1).log()[..., None] - self.sizes) / 0.25
        bins = torch.exp(-distances * distances) * watts.sign()[..., None]
        spread, level = (high - low).log1p() / 4, _asinh(mean / 300) / 2
        inputs = torch.cat([bins.flatten(2), _asinh(watts / 1500), spread[..., None], level[..., None]], -1)
        features: Tensor = self.norm(self.encoder(self.stem(inputs)))
        return features

    def prompt(self, features: Tensor, marks: Tensor, count: int = 1) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Read the labelled intervals of `count` appliances.

        Args:
            features: Of the minutes around each interval, (count * intervals, SIDE, WIDTH).
            marks: 1, -1 or 0 for each of those minutes.
            count: How many appliances they belong to.

        Returns:
            For each appliance a summary, keys, values, and which of the keys count.
        """
        signs = torch.stack([marks > 0, marks < 0], -1).float()
        shown = self.shown(self.marked(features + self.mark(_beside_neighbours(signs, 1)))).reshape(count, -1, WIDTH)
        widened = functional.max_pool1d(signs.transpose(1, 2), 5, 1, 2).transpose(1, 2).reshape(count, -1, 2)
        yes = widened[..., :1]  # The labelled minutes, and two on either side. Four weighted means of them sum it up.
        weights = self.weigh(shown).float().masked_fill(yes == 0, -1e4).softmax(1) * yes.amax(1, keepdim=True)
        pooled = self.pool((weights.transpose(1, 2).to(shown.dtype) @ shown).flatten(1))
        nothing = self.nothing.expand(count, -1, -1).to(shown.dtype)
        keys = torch.cat([nothing, self.key(features).reshape(count, -1, WIDTH)], 1)
        heeded = functional.pad(widened.sum(-1), (_UNMARKED_KEYS, 0), value=1.0) > 0
        return pooled, keys, torch.cat([nothing, shown], 1), heeded

    def decode(
        self, features: Tensor, vector: Tensor, keys: Tensor, values: Tensor, heeded: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the logits that an appliance is on and of its share of the power, each (n, length)."""
        scale, shift = self.film(vector)[:, None].split(WIDTH, -1)
        seen = _attend(self.key(features), keys, values, 2, heeded)
        mixed = features * (1 + scale) + shift + self.mix(torch.cat([seen, seen * features, features], -1))
        on, share = self.out(self.decoder(mixed)).float().unbind(-1)
        return on, share

    def forward(self, day: Tensor, around: Tensor, marks: Tensor, kind: Tensor) -> tuple[Tensor, Tensor]:
        """Run all three parts, on `day` (n, DAY, 5), `around` (n, intervals, SIDE, 5), its `marks` and `kind` (n)."""
        pooled, *marked = self.prompt(self.encode(around.flatten(0, 1)), marks.flatten(0, 1), len(day))
        return self.decode(self.encode(day), pooled + self.kind(kind), *marked)


def _asinh(x: Tensor) -> Tensor:
    """The exporter has no operator for `torch.asinh`."""
    return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()
