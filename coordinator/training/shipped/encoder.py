"""Trains the image encoder that ships, by distilling ImageNet networks into a small one.

The teachers, timm's ResNet18 and ResNet50, see a clean cycle: each of PLAID's, copies of those on other supplies, and
simulated ones. The student sees what several random meters make of it, and learns the main components of the teachers'
embeddings. So it learns their description of a shape, and to look past noise, a clamp's errors and what other loads
leave behind. A second loss, on simulated appliances only, keeps their circuits apart. PLAID's labels are never read.

It is seeded, but torch rounds differently from one processor to another, and a new file is a new feature map.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from coordinator.training.encoders.builtin import BuiltinEncoder
from coordinator.training.encoders.imagenet import Frozen
from coordinator.training.shipped.measuring import measured, remeasured
from coordinator.training.shipped.simulated import DESIGNS, NO_DESIGN, CleanCycle, simulated_house
from edge_sdk.core.observation import Observation
from edge_sdk.features.encoders.builtin import SIDE, SIZE
from edge_sdk.features.encoders.images import IMAGES, image_of
from edge_sdk.learning.pretrained import pretrained
from edge_sdk.sensing.replay import observe
from edge_sdk.sensing.waveform.events import OBSERVED_CYCLES
from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets import open_dataset

_SEED = 7_000_004
_VOLTS = (100, 250)
_REVERSED = 0.05  # A meter turns a reversed clamp round, but cannot where a load draws almost no power.
_TEACHER_SIDE = 64  # A V-I image has 32 cells a side, so more would add time and no detail.
_BATCH = 128
_DESIGN_LOSS = 0.15  # Its weight, against a distillation loss that starts at 1.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncoderRecipe:
    """How much to train on, and for how long."""

    teachers: tuple[str, ...] = ("resnet18", "resnet50")
    houses: int = 70
    """Simulated ones, each with a unit of every design."""
    copies: int = 3
    """Of each of PLAID's cycles, on other supplies."""
    views: int = 6
    """The meters that measure each clean cycle."""
    epochs: int = 12


def train_encoder(cycles: str | Path, recipe: EncoderRecipe) -> bytes:
    """Return the ONNX file of a newly trained encoder.

    Args:
        cycles: The path of PLAID's waveforms.
        recipe: The amounts. The default takes about three minutes of one core.

    Raises:
        DataError: The data holds no waveforms, or a teacher's weights cannot be fetched.
    """
    rng = np.random.default_rng(_SEED)
    loads = _recorded_loads(cycles, recipe.copies, rng)
    for _ in range(recipe.houses):
        loads += simulated_house(rng.uniform(*_VOLTS), rng)
    clean = [Observation(load.voltage[None], load.current[None]) for load in loads]
    targets = torch.stack([_teachers_view(clean, kind, recipe.teachers) for kind in IMAGES], dim=1)
    images = torch.stack([_students_view(load, recipe.views, rng) for load in loads])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(_SEED)
        student = _distil(images, targets, torch.tensor([load.design for load in loads]), recipe.epochs)
    return student.to_onnx()


def _recorded_loads(cycles: str | Path, copies: int, rng: np.random.Generator) -> list[CleanCycle]:
    recorded = [example.observation for example in observe(open_dataset(cycles))]
    if not recorded or not all(seen.has_waveform for seen in recorded):
        raise DataError(f"{cycles} holds no waveforms; give PLAID's recordings or its cycles")
    moved = [remeasured(seen, rng.uniform(*_VOLTS), rng) for seen in recorded for _ in range(copies)]
    return [
        CleanCycle("", NO_DESIGN, seen.voltage.mean(axis=0), seen.current.mean(axis=0)) for seen in recorded + moved
    ]


def _teachers_view(clean: Sequence[Observation], kind: str, teachers: Sequence[str]) -> Tensor:
    """Return n × `SIZE` rows of length 1: the main components of all the teachers' embeddings of one kind of image."""
    parts = []
    for name in teachers:
        _log.info("%s looks at %d %s images", name, len(clean), kind)
        teacher = Frozen(pretrained(name, "hub")).eval()
        embeddings = []
        for start in range(0, len(clean), _BATCH):
            images = np.array([image_of(seen, kind, _TEACHER_SIDE) for seen in clean[start : start + _BATCH]])
            with torch.no_grad():
                embeddings.append(functional.normalize(teacher(torch.tensor(images))))
        whole = torch.cat(embeddings)
        centred = whole - whole.mean(dim=0)
        parts.append(centred / centred.norm())  # Each teacher has the same say.
    joined = torch.cat(parts, dim=1)
    variances, directions = torch.linalg.eigh(joined.T @ joined)
    # Half whitened: otherwise a few components, which tell only pulses from sines, would be the whole embedding.
    return functional.normalize(joined @ directions[:, -SIZE:] / variances[-SIZE:] ** 0.25)


def _students_view(load: CleanCycle, views: int, rng: np.random.Generator) -> Tensor:
    """Return views × `IMAGES` × 3 × `SIDE` × `SIDE`, in bytes to save memory."""
    images = []
    for _ in range(views):
        seen = measured(load.voltage, load.current, rng, cycles=int(rng.choice((1, 6, *[OBSERVED_CYCLES] * 3))))
        if rng.random() < _REVERSED:
            seen = replace(seen, current=-seen.current)
        images.append([image_of(seen, kind, SIDE) for kind in IMAGES])
    return torch.tensor(np.rint(np.array(images) * 255).astype(np.uint8))


def _distil(images: Tensor, targets: Tensor, designs: Tensor, epochs: int) -> BuiltinEncoder:
    """Fit a student to `targets`, loads × `IMAGES` × `SIZE`, from each of a load's views."""
    student = BuiltinEncoder()
    heads = nn.ModuleList(nn.Linear(SIZE, len(DESIGNS)) for _ in IMAGES)  # For the second loss alone.
    views, pairs = images.shape[1], images.flatten(0, 1)
    batches = [rows for _ in range(epochs) for rows in torch.split(torch.randperm(len(pairs)), _BATCH // len(IMAGES))]
    optimiser = torch.optim.AdamW([*student.parameters(), *heads.parameters()], weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=len(batches))
    for step, rows in enumerate(batches):
        loads = rows // views
        embeddings = functional.normalize(student(pairs[rows].flatten(0, 1) / 255)).view(-1, len(IMAGES), SIZE)
        distance = 1 - (embeddings * targets[loads]).sum(dim=-1).mean()
        logits = torch.stack([8 * head(embeddings[:, kind]) for kind, head in enumerate(heads)], dim=2)
        labels = designs[loads, None].expand(-1, len(IMAGES))
        confusion = functional.cross_entropy(logits, labels, ignore_index=NO_DESIGN, reduction="none").mean()
        optimiser.zero_grad()
        torch.autograd.backward(distance + _DESIGN_LOSS * confusion)
        optimiser.step()
        schedule.step()
        if step % 500 == 0:
            _log.info("step %d of %d: cosine distance %.3f", step, len(batches), distance.item())
    return student
