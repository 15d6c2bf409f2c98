"""Trials on all cores, or on a cluster. Each is kept as it ends, so an interrupted run loses only those under way."""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgpack
import numpy as np
from threadpoolctl import threadpool_limits

from coordinator.research.experiment.cache import PACKAGES, Cache, cache_key, code_digest
from coordinator.research.experiment.study import Runner, Study, Trial, TrialResult
from edge_sdk.core.arrays import pack_arrays, unpack_arrays
from edge_sdk.core.extras import naming_extras
from firmware_bridge.core.errors import Refusal

log = logging.getLogger(__name__)
_worker_study: Study


def run_trials(study: Study, trials: Sequence[Trial], runner: Runner) -> list[TrialResult]:
    """Return the trials' results in order, running only those that no earlier run has finished."""
    cache = Cache(runner.cache)
    keys = [_key(study, trial) for trial in trials]
    results = {n: _unpack(kept) for n, key in enumerate(keys) if (kept := cache.get(key)) is not None}
    if results:
        log.info("%d of %d trials are kept from an earlier run", len(results), len(trials))
    if pending := {n: trial for n, trial in enumerate(trials) if n not in results}:
        study.prepare(runner)
        label = study.plan.title or "trials"
        runner.progress(label, len(results), len(trials))
        for number, result in _finished(study, pending, runner):
            cache.put(keys[number], _pack(result))
            results[number] = result
            runner.progress(label, len(results), len(trials))
    return [results[number] for number in range(len(trials))]


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _finished(study: Study, trials: dict[int, Trial], runner: Runner) -> Iterator[tuple[int, TrialResult]]:
    if runner.cluster:
        with naming_extras():
            from coordinator.research.experiment.cluster import on_cluster

        return on_cluster(runner.cluster, study, trials)
    jobs = min(runner.jobs, len(trials))
    return _in_turn(study, trials) if jobs == 1 else _at_once(study, trials, jobs)


def _in_turn(study: Study, trials: dict[int, Trial]) -> Iterator[tuple[int, TrialResult]]:
    # One thread, as in a worker: a sum's last digits depend on how it is shared among threads.
    with threadpool_limits(1):
        for number, trial in trials.items():
            yield number, study.timed(trial)


def _at_once(study: Study, trials: dict[int, Trial], jobs: int) -> Iterator[tuple[int, TrialResult]]:
    context = multiprocessing.get_context("spawn")  # Neither onnxruntime nor torch survives a fork.
    lifeline, held = context.Pipe(duplex=False)
    with NamedTemporaryFile() as file, ProcessPoolExecutor(jobs, context, _start_worker, (file.name, lifeline)) as pool:
        # Sent as an argument, the study would fill the pipe to a worker that dies as it starts, and this would hang.
        pickle.dump(study, file)
        file.flush()
        try:
            futures = {pool.submit(_work, trial): number for number, trial in trials.items()}
            for future in as_completed(futures):
                yield futures[future], future.result()
            pool.shutdown()
        except BrokenProcessPool:
            raise Refusal(
                "a worker process was killed, most often for want of memory; "
                "run again with fewer --jobs, and finished trials are kept. "
                'A script must start its experiment under `if __name__ == "__main__":`'
            ) from None
        finally:
            held.close()


def _start_worker(study_file: str, lifeline: Connection) -> None:
    global _worker_study
    _worker_study = pickle.loads(Path(study_file).read_bytes())
    os.environ["OMP_NUM_THREADS"] = "1"  # For torch, which a method may load later.
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()


def _exit_when_closed(lifeline: Connection) -> None:
    """End this worker when the run fails, is interrupted or is killed, rather than after its trial."""
    wait([lifeline])
    os._exit(1)


def _work(trial: Trial) -> TrialResult:
    with naming_extras():
        return _worker_study.timed(trial)


def _key(study: Study, trial: Trial) -> str:
    """Leave out what cannot change this trial, so that more seeds or another row reuse the rest."""
    shared = {name: study.plan.settings.get(name) for name in ("fleet", "encoders")}
    plan = replace(study.plan, title="", method=(), seeds=1, first_seed=0, settings={}, variant={})
    unnamed = replace(trial, entry=replace(trial.entry, name=""))
    return cache_key(code_digest(*PACKAGES), study.fingerprint, asdict(plan), shared, asdict(unnamed))


def _pack(result: TrialResult) -> bytes:
    return bytes(msgpack.packb(vars(result) | {"counts": pack_arrays(result.counts)}, default=np.generic.item))


def _unpack(data: bytes) -> TrialResult:
    values = msgpack.unpackb(data, use_list=False)
    return TrialResult(**values | {"counts": unpack_arrays(values["counts"])})
