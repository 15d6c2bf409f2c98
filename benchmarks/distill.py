"""The student's training against a plain torch loop, on the GPU where there is one."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.devices import race
from coordinator.config.distill import DistillSettings
from coordinator.training.distill.network import SIDE, Student, train
from edge_sdk.features.encoders.images import POWER_SIZE
from edge_sdk.learning.tensors import best_device

CLASSES = 15


def run(images: int = 7000, epochs: int = 2) -> dict[str, Any]:
    """The same network, batches and optimiser, on random images. Both sides keep all of them on the device."""
    device, settings = best_device(), DistillSettings(epochs=epochs)
    x, power = torch.rand(images, 3, SIDE, SIDE, device=device), torch.rand(images, POWER_SIZE, device=device)
    data = (x, power, torch.rand(images, CLASSES, device=device).softmax(1))
    return race(lambda: train(Student(CLASSES), *data, settings), lambda: _plain(*data, settings), images * epochs)


def _plain(images: Tensor, power: Tensor, targets: Tensor, settings: DistillSettings) -> None:
    student = Student(CLASSES).to(images.device)
    optimiser = torch.optim.AdamW(student.parameters())
    for _ in range(settings.epochs):
        for rows in torch.split(torch.randperm(len(images), device=images.device), settings.batch_size):
            optimiser.zero_grad()
            torch.autograd.backward(functional.cross_entropy(student(images[rows], power[rows]), targets[rows]))
            optimiser.step()
