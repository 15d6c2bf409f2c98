"""The table of a job's states, and that jobs follow it."""

from dataclasses import replace

import pytest

from benchmarks.homes import BRISK, WatchedLink
from coordinator.rounds import operations, states
from coordinator.rounds.job import Job
from coordinator.rounds.states import IN_ANY_STATE, TRANSITIONS, JobEvent, JobState, Transition, transition
from tests.fleet_bench import blobs, small_fleet

SETTINGS = {"ridge": {"min_examples": 1}, "fedavg": {"rounds": 2, "network": "linear"}}


def fleet_of(method, **settings):
    return small_fleet(method, SETTINGS[method] | settings, blobs(4, 24), replace(BRISK, gather_s=10), WatchedLink())


@pytest.fixture
def visited(monkeypatch):
    """The states that job 0 goes through."""
    path, enter = ["idle"], Job._enter

    def noting(job, state):
        enter(job, state)
        if job.number == 0 and state.value != path[-1]:
            path.append(state.value)

    monkeypatch.setattr(Job, "_enter", noting)
    return path


def test_every_state_can_be_reached_and_left_and_every_event_leads_somewhere():
    def reachable(start):
        found = {start}
        for _ in JobState:
            found |= {to.state for state in found for to in TRANSITIONS[state].values()}
        return found

    assert all(reachable(state) == set(JobState) for state in JobState)
    assert set(IN_ANY_STATE).union(*TRANSITIONS.values()) == set(JobEvent)
    with pytest.raises(KeyError):
        transition(JobState.IDLE, JobEvent.SUMMED)


@pytest.mark.parametrize(
    ("method", "exact", "path"),
    [
        ("fedavg", False, "training"),
        ("fedavg", True, "census training scoring training scoring training"),
        ("ridge", True, "counting training scoring training"),
    ],
)
def test_each_kind_of_job_takes_its_own_path(visited, method, exact, path):
    list(fleet_of(method, exact_sums=exact).rounds())
    assert visited == ["idle", "gathering", *path.split(), "idle"]


def test_a_change_to_the_table_changes_what_the_fleet_does(monkeypatch):
    monkeypatch.setitem(states.TRANSITIONS[JobState.SCORING], JobEvent.ACCEPTED, Transition(JobState.IDLE))
    assert len(list(fleet_of("fedavg").rounds())) == 1


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("method", "state"),
    [("fedavg", "census"), ("fedavg", "training"), ("fedavg", "scoring"), ("ridge", "counting"), ("ridge", "scoring")],
)
def test_a_rebuild_ends_a_job_in_any_state_and_the_next_one_starts_afresh(visited, method, state, restart):
    fleet = fleet_of(method)
    simulated, store = fleet.simulated, fleet.simulated.store
    simulated.settings = replace(simulated.settings, fleet=replace(simulated.settings.fleet, start_meters=0))
    simulated.restart()
    for meter in fleet.meters:
        meter.membership = replace(meter.membership, limits=replace(meter.membership.limits, epoch_interval_s=0))
        meter.restart()
    while visited[-1] != state or not simulated.node.schedulers[method].rounds:
        simulated.link.step(simulated)
    operations.rebuild(store, method)
    if restart:
        simulated.restart()
        simulated.node.connected()
    simulated.link.run(simulated, 15)
    progress, scheduler = store.progress.get(method), simulated.node.schedulers[method]
    assert (progress.rounds, progress.candidate) == (2, None) and not (scheduler.busy or scheduler.suspects)
    assert store.registry.current(method).epoch == progress.epoch
