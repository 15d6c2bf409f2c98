"""The student in torch: a small encoder of V-I images, and a two-layer head that also sees the power.

It ships as an ordinary model: the encoder in ONNX, and the head as the arrays of an `mlp`. On a GPU all images stay on
the card, the passes are replayed, and a card that has bfloat16 uses it.
"""

import math
from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from coordinator.config.distill import DistillSettings
from edge_sdk.features.encoders.images import POWER_SIZE
from edge_sdk.learning.passes import Passes, can_record
from edge_sdk.learning.tensors import has_bfloat16

SIDE = 32
EMBEDDING = 64
_CHANNELS = (3, 16, 32, 64)
_HIDDEN = 256


class Student(nn.Module):
    """Computes what a meter does with `ImageMap` and a two-layer head."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in pairwise(_CHANNELS):
            layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.encoder = nn.Sequential(*layers, nn.Flatten(), nn.Linear(_CHANNELS[-1] * (SIDE // 8) ** 2, EMBEDDING))
        self.hidden = nn.Linear(EMBEDDING + POWER_SIZE, _HIDDEN)
        self.head = nn.Linear(_HIDDEN, classes)

    def forward(self, images: Tensor, power: Tensor) -> Tensor:
        """Return logits."""
        features = torch.cat([functional.normalize(self.encoder(images)), power], 1) * 0.5**0.5
        logits: Tensor = self.head(self.hidden(features).relu())
        return logits


def train(student: Student, images: Tensor, power: Tensor, targets: Tensor, settings: DistillSettings) -> None:
    """Fit the student to soft targets. All three tensors stay on their device, whole."""
    device = images.device
    mixed = has_bfloat16(device)  # It has float32's range, so the loss needs no scaling.
    student.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    images = images.contiguous(memory_format=torch.channels_last)
    batches = math.ceil(len(images) / settings.batch_size)
    steps = settings.epochs * batches
    optimiser = torch.optim.AdamW(student.parameters(), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, settings.learning_rate, total_steps=steps + 1)
    passes, one = Passes(student.parameters(), record=can_record(device)), torch.ones((), device=device)

    def loss(rows: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if mixed else nullcontext():
            logits = student(images[rows], power[rows])
        return functional.cross_entropy(logits.float(), targets[rows])

    for _ in range(settings.epochs):
        for rows in torch.randperm(len(images), device=device).tensor_split(batches):
            passes.forward(loss, rows)
            passes.backward(one)
            optimiser.step()
            schedule.step()
    optimiser.zero_grad()
    student.eval()
