"""Trials on the workers of a Dask cluster. The study travels to them through the scheduler, so they share no disk."""

import asyncio
import logging
import os
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker
from threadpoolctl import threadpool_limits

from coordinator.research.experiment.cache import PACKAGES, source_digest
from coordinator.research.experiment.study import Study, Trial, TrialResult
from edge_sdk.core.extras import naming_extras
from firmware_bridge.core.errors import Refusal

log = logging.getLogger(__name__)

_CONNECT_S = 15.0
_NO_WORKER_S = 300.0  # A batch system may take minutes to start or replace one.
_LOOK_EVERY_S = 2.0
_one_at_a_time = threading.Lock()  # Trials share torch's seed and the limit on threads with their whole process.


def on_cluster(address: str, study: Study, trials: Mapping[int, Trial]) -> Iterator[tuple[int, TrialResult]]:
    """Yield each trial's number and result as it ends. Dask runs a lost worker's trial again elsewhere."""
    try:
        client: Any = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"no Dask scheduler answers at {address}; give --cluster the address that `dask scheduler` prints, "
            "such as tcp://HOST:8786"
        ) from error
    with client:
        # A task, unlike scattered data, can be made again when the workers that held it are gone.
        shared = client.submit(_held, study, pure=False)
        digest = source_digest(*PACKAGES)
        pending = {client.submit(_work, shared, trial, digest, pure=False): number for number, trial in trials.items()}
        ended, worker_s = queue.SimpleQueue[Any](), time.monotonic()
        for future in pending:  # `distributed.wait` would use the process's default client, and this is not it.
            future.add_done_callback(ended.put)
        while pending:
            try:
                future = ended.get(timeout=_LOOK_EVERY_S)
            except queue.Empty:
                worker_s = _last_worker_s(client, address, worker_s)
            else:
                yield pending.pop(future), _result(future, address)
                worker_s = time.monotonic()


def _last_worker_s(client: Any, address: str, before_s: float) -> float:
    """Return when the cluster last had a worker, or refuse if that is long ago."""
    now_s = time.monotonic()
    if client.status == "running" and client.nthreads():
        return now_s
    if now_s - before_s > _NO_WORKER_S:
        raise Refusal(
            f"{address} has had no worker for {_NO_WORKER_S:g} s; start `dask worker {address}` and run again"
        )
    if now_s - before_s < 2 * _LOOK_EVERY_S:
        log.warning("%s has no worker; waiting for one", address)
    return before_s


def _result(future: Any, address: str) -> TrialResult:
    """A result whose worker dies before it is fetched is made again, so this too may wait for a worker."""
    again = "run again, and finished trials are kept"
    try:
        result: TrialResult = future.result(_NO_WORKER_S)
    except (CancelledError, asyncio.TimeoutError):
        raise Refusal(f"the Dask scheduler at {address} or its workers went away; {again}") from None
    except KilledWorker:
        raise Refusal(
            f"one trial killed several workers, most often for want of memory; give them more, {again}"
        ) from None
    return result


def _held(study: Study) -> Study:
    return study


def _work(study: Study, trial: Trial, digest: str) -> TrialResult:
    if source_digest(*PACKAGES) != digest:
        raise Refusal("a Dask worker has another version of edge-sdk; install the same one on every worker")
    os.environ["OMP_NUM_THREADS"] = "1"  # For torch, which a method may load later.
    with _one_at_a_time, threadpool_limits(1), naming_extras():
        return study.timed(trial)
