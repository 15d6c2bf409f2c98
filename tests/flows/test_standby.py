"""Two coordinators, each a process, on three real NATS nodes."""

import json
import signal
from contextlib import closing

import pytest

from benchmarks.processes import wait_for
from coordinator.config.settings import FleetSettings
from coordinator.service.overview import role
from coordinator.service.standby import roles
from coordinator.service.standby.log import ChangeLog, LeaseEnded
from coordinator.store import FleetStore
from edge_sdk import FleetClient, Meter, MeterStore, Profile
from edge_sdk.fleet.budget import Budget
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import StoreError
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import cli, shared_rows

pytestmark = pytest.mark.slow
ROUNDS = 12  # Of each of two training jobs.
PROMPT = ("fleet.start_meters=3", "fleet.gather_s=1", "fleet.rest_s=0", "distill.every_s=inf")
SETTINGS = (f"heads.rounds={ROUNDS}", "heads.epsilon=4", *PROMPT)


def serve(site, store, *options):
    sets = [word for setting in SETTINGS for word in ("--set", setting)]
    words = ("serve", "--state", store.folder, "--page", "off", *sets, *options)
    return site.start(store.folder.name, "fedcoord", *words)


def completed(store):
    return store.rounds.counts().get("complete", 0)


def pause_in_mid_round(process, store):
    """Let two more rounds end, and stop the process during a later one. Return that round's number."""
    before = completed(store)
    wait_for(lambda: completed(store) >= before + 2)
    while True:
        process.send_signal(signal.SIGSTOP)
        [last] = store.rounds.recent(1)
        if last.outcome == "running" and not store.replication.has_pending():
            return last.number
        assert completed(store) < 2 * ROUNDS
        process.send_signal(signal.SIGCONT)
        wait_for(lambda: store.rounds.recent(1)[0].outcome == "running")


def test_a_standby_takes_over_from_a_killed_coordinator_and_then_from_a_paused_one(site, cluster):
    first = site.store
    first_process = serve(site, first, "--broker", cluster.urls)
    wait_for(lambda: "admits a meter" in site.log("fleet"))
    cli("fedcoord", "standby", site.folder / "spare", *cluster.state, "--after", 3)
    second = site.enter_context(closing(FleetStore(site.folder / "spare")))
    second_process = serve(site, second)
    wait_for(lambda: (role(first), role(second)) == ("active", "standby"))

    meters = []
    for number in range(3):
        site.join(f"meter{number}")
        meters.append(site.enter_context(closing(MeterStore(site.folder / f"meter{number}"))))
        Meter(meters[-1]).learn(observe(simulate_cycles(1, number)))
    cli("fedcoord", "invite", *cluster.state, "--name", "stolen")
    cli("fedcoord", "revoke", "stolen", *cluster.state)
    assert "takes no changes" in cli("fedcoord", "invite", "--state", second.folder, ok=False)
    assert "this is a standby" in cli("fedcoord", "status", "--state", second.folder)
    for number in range(3):
        site.enter_context(FleetClient(site.folder / f"meter{number}", Profile(), settle_s=0))

    wait_for(lambda: all(meter.installed("model") for meter in meters) and completed(first) == ROUNDS)
    for number, meter in enumerate(meters):
        Meter(meter).learn(observe(simulate_cycles(1, 10 + number)))

    cut_short = [pause_in_mid_round(first_process, first)]
    published = first.registry.history()
    first_process.kill()
    first_process.wait()
    wait_for(lambda: role(second) == "active")
    assert published and all(version in second.registry.history() for version in published)
    assert second.roster.members()[-1].revoked

    cut_short.append(pause_in_mid_round(second_process, second))
    serve(site, first)
    wait_for(lambda: "taking over" in site.log("fleet"))
    second_process.send_signal(signal.SIGCONT)
    wait_for(lambda: role(second) == "standby" and completed(first) >= 2 * ROUNDS)
    assert "another coordinator has taken over" in site.log("spare")

    cli("fedcoord", "invite", *cluster.state, "--name", "late")
    wait_for(lambda: shared_rows(first) == shared_rows(second))
    rounds = first.rounds.recent(99)
    assert completed(first) == 2 * ROUNDS
    assert [each.number for each in rounds if each.outcome == "failed"] == cut_short[::-1]
    newest = first.registry.current("heads")
    wait_for(lambda: all(meter.installed("model") == (newest.number, *newest.models.values()) for meter in meters))
    round_cost = first.progress.get("heads").cost / ROUNDS
    for meter, member in zip(meters, first.roster.members(), strict=False):
        spent = Budget(meter.db, 8).total  # Only a round that was cut short may have been paid for in vain.
        assert spent == member.spent and 2 * ROUNDS <= round(spent / round_cost, 3) <= 2 * ROUNDS + len(cut_short)
    assert "Traceback" not in site.log("fleet") + site.log("spare")

    assert "may lack the newest" in cli("fedcoord", "standby", "--off", "--state", second.folder, ok=False)
    assert "only coordinator again" in cli("fedcoord", "standby", "--off", *cluster.state)
    assert json.loads(cli("fedcoord", "status", "--json", *cluster.state))["role"] == "single"
    site.join("afterwards")


def follower_of(site, store):
    log = site.enter_context(closing(ChangeLog(store, store.replication.state.log, lambda: True)))
    return roles.Follower(store, log, FleetSettings()), log


def two_folders(site, cluster):
    """Return the fleet's store and its standby's. Neither is served, and the tests play the roles."""
    cli("fedcoord", "standby", site.folder / "spare", *cluster.state, "--after", 2)
    return site.store, site.enter_context(closing(FleetStore(site.folder / "spare")))


def lead(site, store, *changes):
    """Take the lease, log each name and value as a change of its own, and resign."""
    follower, log = follower_of(site, store)
    follower.wait_for_lease()
    with roles.Leader(store, log) as leader:
        leader.flush()
        for name, value in changes:
            store.db.set(name, value)
            leader.flush()
    log.keep_trying = lambda: True
    return log


def stored_entries(log):
    return [log._call(lambda stream, n=n: stream.get_msg(log._name, n)).data for n in log.span()]


def replace_entries(log, entries):
    """Leave the stream as a power cut, or nodes that disagree, might."""
    first = log.span().start
    log.delete()
    log.create()
    for entry in [b"dropped"] * (first - 1) + entries:
        log._call(lambda stream, entry=entry: stream.publish(log._name, entry))
    log.drop_before(first)


def test_a_standby_never_mixes_the_log_that_was_lost_with_what_was_written_in_its_place(site, cluster):
    first, second = two_folders(site, cluster)
    log = lead(site, first)
    kept = stored_entries(log)
    for _ in range(4):
        log.append("heartbeat")
    lost = stored_entries(log)
    follower, _ = follower_of(site, second)
    follower._catch_up()

    replace_entries(log, kept)
    lead(site, first, *((f"fact {number}", number) for number in range(6)))
    follower._catch_up()
    assert shared_rows(second) == shared_rows(first)

    mixed = stored_entries(log)
    mixed[len(lost) - 1] = lost[-1]  # A true heartbeat of that number, in place of a change.
    replace_entries(log, mixed)
    with pytest.raises(StoreError, match="does not follow"):
        follower_of(site, second)[0].wait_for_lease()


def test_a_standby_is_removed_from_the_last_active_folder_alone_even_if_that_cannot_serve(site, cluster):
    first, second = two_folders(site, cluster)
    lead(site, first)
    cli("fedcoord", "backup", site.folder / "backup", *cluster.state)
    lead(site, second, ("newest", 1)).append("snapshot", b"cut short by a full disk", 0, 2)
    for stale in (first.folder, site.folder / "backup"):
        assert "may lack the newest" in cli("fedcoord", "standby", "--off", "--state", stale, ok=False)
    assert "only coordinator again" in cli("fedcoord", "standby", "--off", "--state", second.folder)
    assert second.db.get("newest") == 1


def test_the_log_is_sealed_stays_short_and_has_one_writer(site, cluster, monkeypatch):
    monkeypatch.setattr(roles, "_SPARE_BYTES", 0)
    stores = two_folders(site, cluster)
    (follower, log), (other, _) = (follower_of(site, store) for store in stores)
    follower.wait_for_lease()
    with roles.Leader(stores[0], log) as leader:
        for number in range(12):
            stores[0].db.set("large", bytes([number]) * 600_000)
            leader.flush()
            assert log.stored_bytes < 3 * stores[0].replication.size_bytes
    first = log.span().start
    assert first > 1
    stored = log._call(lambda stream: stream.get_msg(log._name, first)).data
    assert stores[0].db.get("identity")["seed"] not in stored and b"snapshot" not in stored
    with pytest.raises(StoreError, match="not one that this fleet wrote there"):
        log._unseal(stored, first + 1)

    other.wait_for_lease()  # It resigned.
    assert shared_rows(stores[1]) == shared_rows(stores[0])
    with pytest.raises(LeaseEnded):
        log.append("heartbeat")


def test_a_fleet_without_a_cluster_is_told_what_a_standby_needs(site):
    assert "broker-config" in cli("fedcoord", "standby", site.folder / "spare", "--state", site.state, ok=False)
    assert not (site.folder / "spare").exists() and site.store.replication.state is None
