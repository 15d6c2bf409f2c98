"""A restart, rebuild or rollback at an awkward moment costs no budget twice, and loses nothing that is sent once."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.faults import PROFILE
from benchmarks.homes import BRISK, WatchedLink
from coordinator.rounds import operations
from coordinator.summing.secure_sum import UNMASKING
from edge_sdk.methods.census import Census
from tests.fleet_bench import blobs, run_for, small_fleet

NOISY = {"rounds": 2, "network": "linear", "epsilon": 1}


def fleet_of(method, settings, homes=None):
    return small_fleet(method, settings, homes or blobs(4), replace(BRISK, scoring=False), WatchedLink())


def run_until(fleet, phase=None):
    """Step until a round is running, with a sum in this phase if one is given."""
    simulated = fleet.simulated
    while not any(
        phase in (None, each.phase) for ended in simulated.link.rounds.values() for each in ended.sums.values()
    ):
        simulated.link.step(simulated)


def restart(fleet):
    fleet.simulated.restart()
    fleet.simulated.node.connected()


def test_a_restart_in_a_noisy_jobs_first_round_starts_no_second_job():
    fleet = fleet_of("fedavg", NOISY)
    run_until(fleet)
    restart(fleet)
    run_for(fleet, 30)
    assert fleet.simulated.store.progress.get("fedavg").rounds == 2


@pytest.mark.parametrize("mid_round", [False, True])
def test_after_a_rebuild_the_first_job_waits_until_the_meters_have_heard_of_it(mid_round):
    fleet = fleet_of("fedavg", NOISY)
    link, store = fleet.simulated.link, fleet.simulated.store
    run_until(fleet)
    run_for(fleet, 0 if mid_round else 10)
    operations.rebuild(store, "fedavg")
    if not mid_round:
        link.offline = {fleet.meters[0].id}
        run_for(fleet, 1)
        link.offline = set()
        fleet.meters[0].node.connected()
    run_for(fleet, 30)
    assert store.progress.get("fedavg").rounds == 2


def test_a_rollback_keeps_what_homes_have_declared_since():
    homes = blobs(3, 24)
    fleet = fleet_of("fedavg", {"rounds": 1, "network": "linear"}, [home.take(home.y < 2) for home in homes])
    run_for(fleet, 10)
    for meter, home in zip(fleet.meters, homes, strict=True):
        meter.source.given = home
    run_for(fleet, 10)
    store = fleet.simulated.store
    operations.rollback(store)
    assert Census.of(store.progress.state("fedavg"), PROFILE.group, 3).holders.tolist() == [3, 3, 3]


def test_homes_declare_again_if_a_census_is_lost_after_a_restart():
    fleet = fleet_of("heads", {"rounds": 1})
    link, store = fleet.simulated.link, fleet.simulated.store
    run_until(fleet, UNMASKING)
    link.step(fleet.simulated)  # The meters confirm the survivors, which spends their declarations.
    link.offline = {meter.id for meter in fleet.meters}
    restart(fleet)
    while store.rounds.recent(1, 1)[0].outcome == "running":
        link.step(fleet.simulated)
    link.offline = set()
    fleet.simulated.node.connected()
    run_for(fleet, 60)
    assert np.all(Census.of(store.progress.state("heads"), "fleet", 3).holders == 4)


def test_after_a_restart_a_job_waits_for_its_meters_to_come_back():
    fleet = small_fleet("fedavg", NOISY, blobs(6), replace(BRISK, gather_s=10), WatchedLink())
    link = fleet.simulated.link
    run_until(fleet)
    link.offline = {meter.id for meter in fleet.meters[3:]}
    restart(fleet)
    run_for(fleet, 3)
    link.offline = set()
    fleet.simulated.node.connected()
    run_for(fleet, 30)
    assert [entry.counted for entry in fleet.simulated.store.rounds.recent(9) if entry.counted] == [6, 6]
