"""Experiments on a real Dask scheduler, with workers that are processes in folders of their own."""

import json
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from distributed import Client

from benchmarks.processes import running, wait_for
from coordinator import Plan, run_experiment
from coordinator.research.experiment import cluster
from coordinator.research.experiment.results import as_json
from coordinator.research.experiment.study import Runner
from coordinator.service.broker.embedded import free_port
from firmware_bridge.core.errors import Refusal
from tests.fleet_bench import cli

pytestmark = pytest.mark.slow


@pytest.fixture
def scheduler():
    address = f"tcp://127.0.0.1:{free_port()}"
    flags = ("--host", address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with running(sys.executable, "-m", "distributed.cli.dask_scheduler", *flags) as process:
        Client(address, timeout=90, set_as_default=False).close()  # The command has no default client to lean on.
        yield SimpleNamespace(address=address, kill=process.kill)


def worker(address, folder):
    folder.mkdir()
    flags = (
        "--host",
        "127.0.0.1",
        "--nthreads",
        1,
        "--no-nanny",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    )
    return running(sys.executable, "-m", "distributed.cli.dask_worker", address, *flags, cwd=folder)


@pytest.fixture
def table(tmp_path):
    rows = (f"h{n % 6},{'abc'[n % 7 % 3]},{100 * (n % 7 % 3) + 37 * n % 150},{n % 11}" for n in range(180))
    (path := tmp_path / "table.csv").write_text("\n".join(["house,appliance,size,other", *rows]))
    return path


def results(table, runner):
    plan = Plan(method=("fedavg", "local"), split="house", seeds=4, settings={"fedavg": {"rounds": 3}})
    found = as_json("table", list(run_experiment(table, [plan], runner=runner)))["results"]
    return json.dumps([{key: value for key, value in row.items() if "cpu" not in key} for row in found])


def test_two_workers_give_the_result_of_one_machine_though_one_is_killed(scheduler, table, tmp_path):
    with ExitStack() as stack:
        doomed, _ = (stack.enter_context(worker(scheduler.address, tmp_path / name)) for name in "ab")
        client = stack.enter_context(Client(scheduler.address, set_as_default=False))
        wait_for(lambda: len(client.nthreads()) == 2)
        seen = []

        def progress(label, done, total):
            seen.append(done)
            if done == 1:
                doomed.kill()

        assert results(table, Runner(progress=progress, cluster=scheduler.address)) == results(table, Runner())
    assert seen == list(range(9))


def test_a_cluster_with_no_worker_is_refused(scheduler, table, monkeypatch):
    monkeypatch.setattr(cluster, "_NO_WORKER_S", 0.1)
    with pytest.raises(Refusal, match="has had no worker"):
        results(table, Runner(cluster=scheduler.address))


def test_a_scheduler_that_dies_is_named(scheduler, table, monkeypatch):
    monkeypatch.setattr(cluster, "_last_worker_s", lambda *_: scheduler.kill())
    monkeypatch.setattr(cluster, "_LOOK_EVERY_S", 0.2)
    with pytest.raises(Refusal, match="went away"):
        results(table, Runner(cluster=scheduler.address))


def test_a_mistyped_address_is_refused(table):
    assert "no Dask scheduler" in cli(
        "fedcoord", "experiment", table, "--cluster", "tpc://127.0.0.1:1", "--no-cache", ok=False
    )
