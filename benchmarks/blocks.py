"""What each block of the signature `blocks` adds, and what the whole costs a meter in time and memory."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks.data import real
from benchmarks.processes import process_status, running, wait_for
from benchmarks.timing import median_s
from coordinator.research.shipped import Material, fit_classifier
from coordinator.research.shipped.scoring import Score
from edge_sdk import MeterStore, open_dataset
from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Labelled
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import BlockMap, blocks_spec
from edge_sdk.household.history import History
from edge_sdk.household.naming.recogniser import Recogniser
from edge_sdk.sensing.replay import observe
from firmware_bridge import SimulatedHome
from firmware_bridge.simulation import simulate_cycles

SETS = ("switching", "hfhad-cycles.npz", "plaid-cycles.npz")
CHOICES = ("harmonics", "harmonics+vi", "harmonics+mtf", "harmonics+vi+mtf", "vi", "mtf")
LABELS, DRAWS, PENALTY = 2, 50, 0.02
RATE, FULL_SCALE = 30_000, (400, 100)


def run() -> dict[str, Any]:
    """No real set of waveforms has whole runs, so the block `run` is zeros in all of them."""
    return {"ms": naming_ms(), "target_ms": 2.5, "mb": meter_mb(), "target_mb": 110.0, **additions()}


def additions() -> dict[str, dict[str, float]]:
    """Score each choice of blocks on the first day, with the shipped model fitted afresh on it, and after teaching."""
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


def naming_ms() -> float:
    """Return the CPU time from six cycles of raw samples to the name that an untaught meter shows."""
    recogniser, new = Recogniser(MeterStore()), simulate_cycles(1, 1)
    records = cycle(
        replace(new, voltage=new.voltage[[n]], current=new.current[[n]], appliances=(name,), houses=("",))
        for n, name in enumerate(new.appliances)
    )
    (time_s,) = median_s(lambda: recogniser.name(observe(next(records))[0].observation), repeats=15, calls=30)
    return 1e3 * time_s


def meter_mb() -> float:
    """Return the peak memory of `edge-sdk run`, with its page, once it has named a simulated home's appliances."""
    source = f"pcm:-,rate={RATE},volts_full_scale={FULL_SCALE[0]},amps_full_scale={FULL_SCALE[1]}"
    with tempfile.TemporaryDirectory() as folder, closing(MeterStore(folder)) as store:
        words = ("run", "--state", folder, "--source", source, "--page", "127.0.0.1:0")
        with running("edge-sdk", *words, stdin=subprocess.PIPE) as meter:
            assert meter.stdin is not None
            for block in SimulatedHome(sample_rate=RATE).tour(4.0).blocks():
                pcm = np.rint(np.c_[block.voltage, block.current] / FULL_SCALE * 32767).astype("<i2")
                meter.stdin.write(pcm.tobytes())
            wait_for(lambda: any(event.appliance for event in History(store).recent(100)))
            return process_status(meter.pid, "VmHWM") / 1024


def _taught(x: Array, examples: Sequence[Labelled]) -> float:
    """Return the mean accuracy of a ridge head that has `LABELS` random examples of each type, on all the others."""
    y = np.unique([each.appliance for each in examples], return_inverse=True)[1]
    rng, targets, accuracies = np.random.default_rng(0), np.eye(y.max() + 1)[y], []
    for _ in range(DRAWS):
        rows = np.concatenate([rng.choice(np.flatnonzero(y == kind), LABELS, replace=False) for kind in np.unique(y)])
        likeness = x @ x[rows].T
        scores = likeness @ np.linalg.solve(likeness[rows] + PENALTY * np.eye(len(rows)), targets[rows])
        accuracies.append(np.delete(scores.argmax(axis=1) == y, rows).mean())
    return float(np.mean(accuracies))
