"""From the fleet's models to a published student."""

import hashlib
import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from coordinator.config.distill import DistillSettings
from coordinator.store import FleetStore
from coordinator.store.registry import STUDENT, Version
from coordinator.training.catalogue import Catalogue
from coordinator.training.distill.embedding import batched_map
from coordinator.training.distill.network import EMBEDDING, SIDE, Student, train
from coordinator.training.distill.teachers import Ensemble, normalised
from coordinator.training.distill.variations import vary
from coordinator.training.encoders.export import ExportError, export
from coordinator.training.publishing import publish
from edge_sdk.core.arrays import Array
from edge_sdk.core.model import BlobRef, Model, ModelHeader
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.features.encoders.images import image_of, power_code
from edge_sdk.features.encoders.quantities import quantity_table
from edge_sdk.learning.head import BIAS, WEIGHT
from edge_sdk.learning.tensors import best_device, to_arrays
from edge_sdk.methods.classifier import Classifier
from firmware_bridge.core.errors import Refusal

_SIGNATURE = "vi"
_LEAST_MASS = 1e-9
_PUBLIC_SHARE = 0.15  # Of the training rows: the public set itself is repeated up to this.
_CHECKED = 16

_log = logging.getLogger(__name__)


def distill(store: FleetStore, catalogue: Catalogue | None = None) -> Version:
    """Train a student under the fleet's settings, and publish it unless it validates worse than the last."""
    settings, ensemble = store.settings, Ensemble(store)
    catalogue = catalogue or Catalogue(store, settings)
    if not ensemble.versions:
        raise Refusal("the fleet has no model to distil yet; `fedcoord status` says what it waits for")
    observations, targets = _training_set(ensemble, catalogue, settings.distill, np.random.default_rng(settings.seed))
    device = best_device()
    _log.info("training the student on %d images, on the %s", len(targets), "GPU" if device.type == "cuda" else "CPU")
    images, power = inputs(observations)
    torch.manual_seed(settings.seed)
    student = Student(len(ensemble.vocabulary))
    x, beside, wanted = (torch.tensor(a, dtype=torch.float32, device=device) for a in (images, power, targets))
    train(student, x, beside, wanted, settings.distill)
    student.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    encoder = export(student.encoder, {"image": images[:_CHECKED]})
    model = _as_model(student, encoder, ensemble, known=targets.sum(axis=0) > _LEAST_MASS)
    _check(student, model, encoder, observations[:_CHECKED])
    note = "from " + ", ".join(f"{version.track} {version.number}" for version in ensemble.versions)
    with store.db.transaction():
        store.blobs.put(encoder)
        store.db.set("distilled", max(version.number for version in ensemble.versions))
        return publish(store, catalogue, Version(STUDENT, {}, note=note), {STUDENT: model})


def inputs(observations: Sequence[Observation]) -> tuple[Array, Array]:
    """Return the student's two inputs."""
    images = np.array([image_of(seen, _SIGNATURE, SIDE) for seen in observations], np.float32)
    return images, power_code(quantity_table(observations))


def _training_set(
    ensemble: Ensemble, catalogue: Catalogue, settings: DistillSettings, rng: np.random.Generator
) -> tuple[list[Observation], Array]:
    """Return observations and the fleet's soft labels for them."""
    public, labels = ensemble.soft_labels() or (catalogue.reference.public, None)
    if not all(seen.has_waveform for seen in public):
        raise Refusal("a student needs a public set of waveforms; give `fedcoord serve` one with --public")
    if (device := best_device()).type == "cuda":
        ensemble.use_maps(partial(batched_map, sample=public, device=device))
    varied, sources, near = vary(public, settings.samples, rng)
    own, others = ensemble.probabilities(public), ensemble.probabilities(varied)
    if labels is not None:  # The meters' own labels also hold for a variation that stays near its source.
        own, others = normalised(own + labels), normalised(others + labels[sources] * near[:, None])
    repeats = max(round(_PUBLIC_SHARE * len(varied) / len(public)), 1)
    observations, targets = [*public * repeats, *varied], np.concatenate([*[own] * repeats, others])
    if not len(rows := np.flatnonzero(targets.any(axis=1))):
        raise Refusal("the fleet's models say nothing of the public set; give one that their groups can read")
    return [observations[row] for row in rows], targets[rows]


def _as_model(student: Student, encoder: bytes, ensemble: Ensemble, known: Array) -> Model:
    weights = to_arrays(student.state_dict())
    arrays = {f"mlp.0.{part}": weights[f"hidden.{part}"] for part in ("weight", "bias")}
    arrays |= {WEIGHT: weights["head.weight"], BIAS: weights["head.bias"], "known": known}
    parameters = {"side": SIDE, "size": EMBEDDING, "power": True, "digest": hashlib.sha256(encoder).hexdigest()}
    features = FeatureSpec(_SIGNATURE, STUDENT, parameters)
    files, defers = {"encoder": BlobRef.of(encoder)}, ensemble.second_opinion
    header = ModelHeader(STUDENT, {}, ensemble.vocabulary, features, STUDENT, files=files, second_opinion=defers)
    return Model(header, arrays)


def _check(student: Student, model: Model, encoder: bytes, observations: Sequence[Observation]) -> None:
    """Run the student as a meter will, from waveforms to probabilities, against torch."""
    with torch.no_grad():
        logits = student(*map(torch.tensor, inputs(observations)))
        expected = logits.masked_fill(~torch.tensor(model.arrays["known"]), -torch.inf).softmax(1).numpy()
    error = np.abs(Classifier(model, lambda _: encoder).probabilities(observations) - expected).max()
    if not error < 1e-3:
        raise ExportError(f"the exported student differs from torch's by {error:g}, so it is not published")
