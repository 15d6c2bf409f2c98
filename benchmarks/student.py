"""The student against the ensemble that taught it, on the real test split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.data import real
from coordinator.config.settings import FleetSettings, PrivacySettings, Rules
from coordinator.research.experiment.plan import Plan
from coordinator.research.experiment.splits import Splitter
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.store import FleetStore
from coordinator.store.registry import STUDENT, Version
from coordinator.training.catalogue import Catalogue
from coordinator.training.distill.student import distill
from coordinator.training.distill.teachers import Ensemble
from coordinator.training.reference import Reference
from edge_sdk import Profile, open_dataset
from edge_sdk.core.observation import Labelled
from edge_sdk.methods.classifier import Classifier
from edge_sdk.sensing.replay import observe

METERS, SEEDS = 6, range(3)


def run() -> dict[str, Any]:
    """Six meters with the built-in encoder train `fedkd`; a fifth of the rest of each data set is public."""
    found: dict[str, float] = {}
    for name in ("hfhad", "plaid"):
        examples = observe(open_dataset(real(f"{name}-cycles.npz")))
        means = np.mean([compare(examples, seed) for seed in SEEDS], axis=0)
        found |= dict(zip((f"{name}_ensemble", f"{name}_student", "bytes"), means.tolist(), strict=True))
    return {"ratio": min(found[f"{n}_student"] / found[f"{n}_ensemble"] for n in ("hfhad", "plaid")), **found}


def compare(examples: Sequence[Labelled], seed: int, **tables: Any) -> tuple[float, float, int]:
    """Return the ensemble's accuracy, the student's, and the student's bytes."""
    fleet, version, tested = distilled(examples, seed, **tables)
    student = Classifier(fleet.registry.model(version, STUDENT), fleet.blobs.get)
    test, truth = [each.observation for each in tested], [fleet.vocabulary.index(each.appliance) for each in tested]
    together, alone = (
        float(np.mean(each.probabilities(test).argmax(1) == truth)) for each in (Ensemble(fleet), student)
    )
    return together, alone, sum(ref.size for ref in (*version.models.values(), *version.files))


def distilled(examples: Sequence[Labelled], seed: int, **tables: Any) -> tuple[FleetStore, Version, list[Labelled]]:
    """Return a fleet that has trained, the version of its student, and the examples that neither has seen."""
    split = Splitter(examples, Plan(split="iid", meters=METERS, public_share=0.2)).partition(seed)
    vocabulary = tuple(sorted({each.appliance for each in examples}))
    settings = FleetSettings(
        "fedkd",
        vocabulary=vocabulary,
        seed=seed,
        fleet=Rules(start_meters=METERS),
        privacy=PrivacySettings(exact=True),
        **tables,
    )
    reference = Reference([examples[row].observation for row in split.public], [], simulated=True)
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, reference), MemoryLink())
    for number, rows in enumerate(split.train):
        fleet.add_taught(Profile(("vi", "mtf")[number % 2]), [examples[row] for row in rows])
    list(fleet.rounds())
    return fleet.store, distill(fleet.store, fleet.catalogue), [examples[row] for row in split.test]
