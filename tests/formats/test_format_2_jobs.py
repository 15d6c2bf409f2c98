"""Training that commit 367b140 left under way goes on where it stood. `write_2_jobs.py` shows what is in the store."""

from dataclasses import replace
from pathlib import Path

from benchmarks.faults import PROFILE
from coordinator.rounds.states import JobState
from coordinator.store import FleetStore
from edge_sdk.methods.accumulator import Counts
from tests.fleet_bench import blobs, run_for, small_fleet
from tests.formats.bench import unpack


def test_each_cohort_keeps_its_place_and_its_counts_and_the_waiting_model_is_published(tmp_path):
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(9, 24))
    simulated = fleet.simulated
    simulated.store = store = FleetStore(unpack(Path(__file__).parent / "2" / "jobs.tar.xz", tmp_path))
    simulated.meters.clear()
    simulated.restart()
    scheduler, candidate = simulated.node.schedulers["ridge"], store.progress.get("ridge").candidate
    assert [job.state for job in scheduler.jobs[1:]] == [JobState.SCORING, JobState.TRAINING, JobState.IDLE]
    model = scheduler.model
    third = Counts.of(model.state, replace(model.fleet, job=2), PROFILE.group)
    assert third.meters == 3 and third.holders.tolist() == [3, 3, 3]
    assert len(model.job(2).counted[f"counts/{PROFILE.group}"]) == 3
    run_for(fleet, 30)
    assert store.registry.current("ridge").note == f"round {candidate.number}"
