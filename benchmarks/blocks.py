"""What each block of the signature `blocks` adds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.data import real
from coordinator.research.shipped import Score
from coordinator.training.shipped.fitting import fit_classifier
from coordinator.training.shipped.material import Material
from edge_sdk import open_dataset
from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Labelled
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import BlockMap, blocks_spec
from edge_sdk.sensing.replay import observe

SETS = ("switching", "hfhad-cycles.npz", "plaid-cycles.npz")
CHOICES = ("harmonics", "harmonics+vi", "harmonics+mtf", "harmonics+vi+mtf", "vi", "mtf")
LABELS, DRAWS, PENALTY = 2, 50, 0.02


def run() -> dict[str, Any]:
    """Score each choice of blocks on the first day, with the shipped model fitted afresh on it, and after teaching.

    No real set of waveforms has whole runs, so the block `run` is zeros in all of them.
    """
    material, mapping = Material.gather(real("plaid-features.csv")), feature_map(blocks_spec(), None)
    assert isinstance(mapping, BlockMap)
    sets = {name: [each for each in observe(open_dataset(real(name))) if each.appliance] for name in SETS}
    features = {name: mapping([each.observation for each in examples]) for name, examples in sets.items()}
    table = {}
    for choice in CHOICES:
        kept = np.zeros(mapping.shape, np.float32)
        for block in (*choice.split("+"), "run"):
            kept[mapping.blocks[block]] = 1
        classifier = fit_classifier(replace(material, x=material.x * kept)) if "harmonics" in choice else None
        for name, examples in sets.items():
            row = {"taught": _taught(features[name] * kept, examples)}
            if classifier:
                guesses = classifier.guess([each.observation for each in examples])
                score = Score.of(name, choice, classifier.vocabulary, [each.appliance for each in examples], guesses)
                row |= {"right": score.right, "wrong": score.wrong}
            table[f"{name} {choice}"] = {key: round(value, 3) for key, value in row.items()}
    return table


def _taught(x: Array, examples: Sequence[Labelled]) -> float:
    """Return the mean accuracy of a ridge head that has `LABELS` random examples of each type, on all the others."""
    y = np.unique([each.appliance for each in examples], return_inverse=True)[1]
    rng, targets, accuracies = np.random.default_rng(0), np.eye(y.max() + 1)[y], []
    for _ in range(DRAWS):
        rows = np.concatenate([rng.choice(np.flatnonzero(y == kind), LABELS, replace=False) for kind in np.unique(y)])
        similarity = x @ x[rows].T
        scores = similarity @ np.linalg.solve(similarity[rows] + PENALTY * np.eye(len(rows)), targets[rows])
        accuracies.append(np.delete(scores.argmax(axis=1) == y, rows).mean())
    return float(np.mean(accuracies))
