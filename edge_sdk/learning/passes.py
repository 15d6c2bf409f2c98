"""A network's forward and backward passes. On a GPU they are recorded once, as CUDA graphs, and then replayed.

Our networks are so small that a GPU finishes each kernel before Python has launched the next. A replay launches all the
kernels of a pass at once. A shape of input is recorded after three batches of it. If a recording fails, training logs
one warning and goes on without. The tests have no GPU: `scripts/check-gpu` compares this with the CPU.
"""

import functools
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

Run = Callable[[Tensor], Tensor]

_PLAIN_PASSES = 3  # With each shape of input. Recording costs about as much, so a rare shape is never recorded.
_recording = threading.Lock()  # torch allows one recording at a time.
_failed = threading.Event()  # After one failure, this process tries no more.
_log = logging.getLogger(__name__)


def can_record(device: torch.device) -> bool:
    """Whether passes on this device are recorded. `EDGE_SDK_CUDA_GRAPHS=off` turns that off, as a failure does."""
    return device.type == "cuda" and os.environ.get("EDGE_SDK_CUDA_GRAPHS") != "off" and not _failed.is_set()


class Passes:
    """Gives weights their gradients, by a `forward` and then a `backward`.

    Args:
        weights: They may change between passes, but only in place.
        record: Whether to record. The network must then launch the same kernels for each input of one shape, draw
            no random numbers, and copy nothing from or to the CPU.
    """

    def __init__(self, weights: Iterable[Tensor], *, record: bool) -> None:
        self._weights, self._record = list(weights), record
        self._seen = Counter[torch.Size]()
        self._recordings: dict[torch.Size, _Recording] = {}
        self._last: _Recording | Tensor | None = None

    def forward(self, run: Run, x: Tensor) -> Tensor:
        """Return `run(x)`, which holds until the next pass. `run` is the same network at every call."""
        self._last = None  # What is left of a plain pass would tie a recording to that pass's stream.
        self._seen[x.shape] += 1
        if self._record and self._seen[x.shape] == _PLAIN_PASSES + 1 and not _failed.is_set():
            try:
                self._recordings[x.shape] = _Recording(run, x, self._weights)
            except RuntimeError as error:
                _failed.set()
                _log.warning("training goes on without CUDA graphs; EDGE_SDK_CUDA_GRAPHS=off skips them: %s", error)
        if x.shape in self._recordings:
            self._last = self._recordings[x.shape]
            return self._last.forward(x)
        self._last = run(x)
        return self._last.detach()

    def backward(self, by_output: Tensor) -> None:
        """Set each weight's `grad`, given the loss's gradient by the last output."""
        last, self._last = self._last, None
        assert last is not None
        gradients = _gradients(last, self._weights, by_output) if isinstance(last, Tensor) else last.backward(by_output)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient


def _gradients(output: Tensor, weights: list[Tensor], by_output: Tensor) -> list[Tensor | None]:
    """A fused optimiser needs each gradient laid out as its weight is."""
    found = torch.autograd.grad(output, weights, by_output, allow_unused=True)
    return [
        each if each is None or each.stride() == weight.stride() else torch.empty_like(weight).copy_(each)
        for weight, each in zip(weights, found, strict=True)
    ]


class _Recording:
    """Both passes for one shape of input. A replay reads and writes the very memory that the recording did."""

    def __init__(self, run: Run, x: Tensor, weights: list[Tensor]) -> None:
        self._x = x.clone()
        self._forward = torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call,unused-ignore]
        self._backward = torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call,unused-ignore]
        with _recording, _aside():
            output = run(self._x)  # cuDNN and cuBLAS set themselves up for a stream on first use.
            self._by_output = torch.zeros_like(output)
            _gradients(output, weights, self._by_output)
            pool = torch.cuda.graph_pool_handle()  # type: ignore[no-untyped-call,unused-ignore]
            with _captured(self._forward, pool):
                output = run(self._x)
            with _captured(self._backward, pool):
                self._gradients = _gradients(output, weights, self._by_output)
        self._output = output.detach()

    def forward(self, x: Tensor) -> Tensor:
        self._x.copy_(x)
        self._forward.replay()  # type: ignore[no-untyped-call,unused-ignore]
        return self._output

    def backward(self, by_output: Tensor) -> list[Tensor | None]:
        self._by_output.copy_(by_output)
        self._backward.replay()  # type: ignore[no-untyped-call,unused-ignore]
        return self._gradients


@functools.cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # type: ignore[no-untyped-call,unused-ignore]


@contextmanager
def _aside() -> Iterator[None]:
    """Work on another stream than the default one, which cannot be recorded."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # Only this gives back the memory of recordings that are gone.
    try:
        with torch.cuda.stream(_stream()):
            yield
    finally:
        torch.cuda.synchronize()


@contextmanager
def _captured(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """`torch.cuda.graph` would first collect garbage, which takes longer than a short round of training."""
    # A meter's other threads may be naming events on the GPU meanwhile.
    graph.capture_begin(pool, capture_error_mode="thread_local")  # type: ignore[no-untyped-call,unused-ignore]
    try:
        yield
    finally:
        graph.capture_end()  # type: ignore[no-untyped-call,unused-ignore]
