"""FedTP's pyramid network (section 3.4 of the paper), in torch. Loaded only on demand.

An encoder shortens a window eightfold. Four branches pool that further, each to its own time scale, and a decoder
brings all five back to the window's length.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

POOLS = (2, 4, 8, 16)
"""Each branch's span, in steps of the encoder's output, which are 8 readings long."""

_KNEE = 0.02
"""Below this share of `scale_w` the compressed inputs are linear: 40 W in a home."""


def _block(layer: nn.Conv1d | nn.ConvTranspose1d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return _block(nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2, bias=False))


def _transposed(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return _block(nn.ConvTranspose1d(inputs, outputs, stride, stride, bias=False))


def _level(power: Tensor) -> Tensor:
    return power - power.mean(1, keepdim=True)


def _views(power: Tensor) -> Tensor:
    """Return windows × 3 × time. None of the three moves when a constant load or solar power is added.

    A fridge's step is a twentieth of a heater's, so two of them are compressed.
    """
    level = _level(power)
    above_base = torch.log1p((power - power.amin(1, keepdim=True)) / _KNEE)
    step = power - torch.cat([power[:, :1], power[:, :-1]], 1)
    return torch.stack([level, above_base / 2 - 0.5, step.sign() * torch.log1p(step.abs() / _KNEE)], 1)


class _Branch(nn.Module):
    """One temporal pooling module: pool, convolve, attend over the whole window, interpolate back."""

    def __init__(self, inputs: int, outputs: int, pool: int, attention: bool) -> None:
        super().__init__()
        self.pool = pool
        self.convolution = _convolution(inputs, outputs, 3)
        self.attention = nn.Linear(outputs, 3 * outputs, bias=False) if attention else None
        self.temperature = outputs**0.5

    def forward(self, encoded: Tensor) -> Tensor:
        pooled = self.convolution(functional.avg_pool1d(encoded, self.pool))
        if self.attention is not None:
            query, key, value = self.attention(pooled.transpose(1, 2)).chunk(3, 2)
            attended = torch.softmax(query @ key.transpose(1, 2) / self.temperature, 2)
            pooled = pooled + (attended @ value).transpose(1, 2)
        upsampled: Tensor = functional.interpolate(pooled, scale_factor=self.pool, mode="linear")
        return upsampled


class Trunk(nn.Module):
    """Everything but the last layer: windows × time of scaled power in, windows × features × time out.

    Without `views` and `skips` it is the paper's network.
    """

    def __init__(self, channels: int, attention: bool, views: bool = True, skips: bool = True) -> None:
        super().__init__()
        c, self.views, self.skips = channels, views, skips
        self.fine = _convolution(3 if views else 1, c, 5)
        self.middle = nn.Sequential(nn.MaxPool1d(2), _convolution(c, 2 * c, 3))
        self.coarse = nn.Sequential(
            nn.MaxPool1d(2), _convolution(2 * c, 4 * c, 3), nn.MaxPool1d(2), _convolution(4 * c, 4 * c, 5)
        )
        self.branches = nn.ModuleList(_Branch(4 * c, c, pool, attention) for pool in POOLS)
        self.to_middle = _transposed(8 * c, 2 * c, 4)
        self.to_fine = _transposed(4 * c, c, 2) if skips else _transposed(2 * c, 2 * c, 2)
        self.features = _convolution(2 * c, 2 * c, 1) if skips else nn.Identity()

    def forward(self, power: Tensor) -> Tensor:
        fine = self.fine(_views(power) if self.views else _level(power)[:, None])
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        pyramid = torch.cat([coarse, *(branch(coarse) for branch in self.branches)], 1)
        decoded = self.to_fine(self._joined(self.to_middle(pyramid), middle))
        features: Tensor = self.features(self._joined(decoded, fine))
        return features

    def _joined(self, decoded: Tensor, encoded: Tensor) -> Tensor:
        return torch.cat([decoded, encoded], 1) if self.skips else decoded
