"""The steps of `scripts/check-gpu`. Each check does one job as the product would, and again with the GPU hidden."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import torch

from benchmarks import distill, embedding, whole_network
from benchmarks.devices import device_name
from benchmarks.student import compare
from coordinator.config.distill import DistillSettings
from coordinator.config.encoders import EncoderSettings
from coordinator.training.distill.embedding import BatchedMap, batched_map
from coordinator.training.encoders import provision
from edge_sdk.core.arrays import Array
from edge_sdk.features.encoders import onnx
from edge_sdk.features.encoders.images import ImageMap
from edge_sdk.learning.extractors import Extractor, extractor_type
from edge_sdk.learning.imagenet import FineTuner
from edge_sdk.learning.networks import CYCLE_NETWORKS, Network, NetworkSettings
from edge_sdk.learning.passes import can_record
from edge_sdk.learning.pretrained import pretrained_arrays
from edge_sdk.learning.tensors import best_device, has_bfloat16
from edge_sdk.methods.fedtp import training
from edge_sdk.methods.fedtp.model import FrozenTrunk
from edge_sdk.methods.fedtp.settings import WINDOW_STEP, FedTPSettings
from edge_sdk.methods.fedtp.windows import Batch
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles

Result = dict[str, Any]
Job = Callable[[], Array]

BATCHES = (8, 8, 3) * 5
"""Two sizes take turns, as at the end of an epoch, and both come often enough to be recorded and replayed."""
_ROUNDING = 0.05  # A fault gives about 1. Sums in another order give far less, though training magnifies that.
_DROPOUT = 0.2  # Each device draws its own random numbers.
_ACCURACY = 0.08


def machine() -> Result:
    """Return the card's name, and what the product will choose on it."""
    device, versions = best_device(), {"torch": torch.__version__, "onnxruntime": onnxruntime.__version__}
    return {"device": device_name(), "bfloat16": has_bfloat16(device), "cuda_graphs": can_record(device)} | versions


def steps() -> dict[str, Callable[[], Result]]:
    """Return the checks and timings by name. TensorRT comes last, since it may take minutes to build an engine."""
    gpu = torch.cuda.is_available()
    return {
        **{name: partial(_training, name) for name in TRAINING},
        "embedding_int8": partial(_embedding, "mtf", "resnet18"),
        "embedding_float": partial(_embedding, "vi", "resnet18-float"),
        "student": _student,
        "time_distill": partial(_timed, distill.run, *((7000, 20) if gpu else ())),
        "time_embedding": partial(_timed, embedding.run, 4096 if gpu else 128),
        "time_whole_network": partial(_timed, whole_network.run, *((1024, 5) if gpu else (64,))),
        "cuda_graphs": partial(_still_recording, can_record(best_device())),
        "onnxruntime_cuda": partial(_provider, "CUDAExecutionProvider"),
        "onnxruntime_tensorrt": partial(_provider, "TensorrtExecutionProvider"),
    }


@contextmanager
def _only_cpu() -> Iterator[None]:
    with mock.patch("torch.cuda.is_available", lambda: False):
        yield


def _apart(found: Array, expected: Array, allowed: float) -> Result:
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    return {"verdict": "passed" if error <= allowed else "failed", "error": error, "allowed": allowed}


def _training(name: str) -> Result:
    job, allowed = TRAINING[name](), _DROPOUT if name in CYCLE_NETWORKS else _ROUNDING
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # Its coarser rounding could hide a small fault.
        found = job()
    with _only_cpu(), torch.backends.mkldnn.flags(enabled=False):  # Other kernels, so `--device cpu` compares too.
        return _apart(found, job(), allowed)


def learnt(make: Callable[[], Extractor], shape: tuple[int, ...]) -> Array:
    """Return how some steps towards a target move the features."""
    rng, extractor = np.random.default_rng(0), make()
    x = rng.random((max(BATCHES) * 2, *shape), np.float32)
    before = extractor.features(x)
    target = rng.random(before.shape[1], np.float32) * before.std()
    for size in BATCHES:
        features = extractor.forward(x[rng.permutation(len(x))[:size]])
        extractor.step((features - target) / features.size)
    extractor.arrays()
    return np.asarray(extractor.features(x) - before)


def _extractor(kind: str, optimiser: Any, pull: float = 0.0, width: float = 1.0) -> Job:
    shape = (1, 128) if kind in CYCLE_NETWORKS else (3, 32, 32)
    arrays = Network(kind, shape, width=width).initial(3, np.random.default_rng(0))
    settings = NetworkSettings(optimiser=optimiser, image_learning_rate=1e-4 if optimiser == "adam" else 1e-3)
    make = partial(extractor_type(arrays), arrays, settings, pull)
    return partial(learnt, make, shape)


def _fine_tuning() -> Job:
    arrays = pretrained_arrays("resnet18", embedding.random_weights().name)
    settings = NetworkSettings(optimiser="sgd", image_learning_rate=1.0)  # Features of length 1 give small gradients.
    make = partial(FineTuner, arrays, settings, {"network": "resnet18", "input_side": 32})
    return partial(learnt, make, (3, 32, 32))


def _fedtp() -> Job:
    settings, rng = FedTPSettings(), np.random.default_rng(0)
    weights, layer = training.new_trunk(settings, 0), rng.normal(0, 0.1, (4, 2 * settings.channels + 1)).astype("f4")
    powers = [rng.random((size, 2 * WINDOW_STEP)) for size in BATCHES]
    batches = [Batch(each, truth := (each[:, None] > 0.5).repeat(4, 1), np.ones(truth.shape)) for each in powers]

    graph = training.graph(settings.channels, settings.attention)

    def job() -> Array:
        trainer = training.NetworkTrainer(weights, layer, settings, 1.0)
        for batch in batches:
            trainer.step(batch, settings.learning_rate)
        trained, last = trainer.result()
        features = FrozenTrunk(graph, trained)(powers[0])
        return np.asarray(last[:, :-1] @ features)

    return job


TRAINING: dict[str, Callable[[], Job]] = {
    "cnn": partial(_extractor, "cnn", "adam"),
    "cnn_sgd_with_pull": partial(_extractor, "cnn", "sgd", pull=10.0),
    "resnet18": partial(_extractor, "resnet18", "sgd"),
    "resnet18_narrow": partial(_extractor, "resnet18", "adam", width=0.125),
    **{kind: partial(_extractor, kind, "sgd") for kind in CYCLE_NETWORKS},
    "fine_tuning": _fine_tuning,
    "fedtp": _fedtp,
}
"""Each prepares a job that trains on the best device."""


def _embedding(signature: str, encoder: str, provider: str = "") -> Result:
    """The reference is a meter's own map on the CPU."""
    public = [each.observation for each in observe(simulate_cycles(1))]
    spec, model = provision(signature, encoder, [], EncoderSettings(False, embedding.random_weights().name))
    assert model is not None
    own, other = onnx.OnnxEncoder(model), None
    own.session.set_providers(["CPUExecutionProvider"])
    if provider:
        with mock.patch("onnxruntime.get_available_providers", lambda: [provider, "CPUExecutionProvider"]):
            other = onnx.OnnxEncoder(model)
        if provider not in other.session.get_providers():
            return {"verdict": "failed", "reason": "onnxruntime offers the provider, and could not start it"}
    mapping = ImageMap(spec, other) if other else batched_map(spec, model, public, best_device())
    if not (other or isinstance(mapping, BatchedMap)):
        return {"verdict": "failed", "reason": "distillation would leave the work to onnxruntime"}
    found, expected = mapping(public), ImageMap(spec, own)(public)
    # An untrained network says much the same of every image, so what the rows share is left out.
    return _apart(found - expected.mean(axis=0), expected - expected.mean(axis=0), 0.25)


def _provider(name: str) -> Result:
    if name not in onnxruntime.get_available_providers():
        return {"verdict": "not run", "reason": "this build of onnxruntime lacks the provider; see onnxruntime-gpu"}
    return _embedding("mtf", "resnet18", name)


def _student() -> Result:
    """The whole of `fedcoord distill`, in bfloat16 where the card has it. The devices shuffle differently."""
    job = partial(compare, observe(simulate_cycles(40)), 0, distill=DistillSettings(samples=2000, epochs=10))
    ensemble, student, _ = job()
    with _only_cpu():
        on_cpu = job()[1]
    verdict = "passed" if student >= on_cpu - _ACCURACY else "failed"
    return {"verdict": verdict, "accuracy": student, "on_cpu": on_cpu, "ensemble": ensemble}


def _still_recording(at_first: bool) -> Result:
    """Training passes over a recording that fails, so the checks before this one would not show it."""
    if not at_first:
        return {"verdict": "not run", "reason": "there is no GPU, or EDGE_SDK_CUDA_GRAPHS is off"}
    return {"verdict": "passed" if can_record(best_device()) else "failed"}


def _timed(benchmark: Callable[..., Result], *size: int) -> Result:
    found = benchmark(*size)
    verdict = "timed" if "target" not in found else "met" if found["ratio"] >= found["target"] else "not met"
    return {"verdict": verdict} | found
