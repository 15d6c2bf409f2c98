"""An end that is too old takes part in nothing, and both ends say so."""

from dataclasses import replace

from tests.fleet_bench import blobs, run_for, small_fleet, watched


def test_an_old_meter_is_told_to_upgrade_and_the_others_go_on():
    fleet = small_fleet("fedavg", {"rounds": 1}, blobs(4))
    fleet.simulated.settings = replace(
        fleet.simulated.settings, fleet=replace(fleet.simulated.settings.fleet, start_meters=3)
    )
    fleet.simulated.restart()
    old = fleet.meters[0].node
    old._status = replace(old._status, protocol=2)
    run_for(fleet, 30)
    assert {entry.called for entry in fleet.simulated.store.rounds.recent(9)} == {3}
    assert "upgrade edge-sdk" in old.waiting_for and old.group_status.header is None
    (warning,) = watched(fleet.simulated)["warnings"]
    assert warning.startswith("1 meter: ") and "upgrade edge-sdk" in warning


def test_a_meter_gives_an_old_coordinator_nothing(monkeypatch):
    monkeypatch.setattr("coordinator.rounds.node.PROTOCOL", 2)
    fleet = small_fleet("fedavg", {"rounds": 1}, blobs(3))
    run_for(fleet, 30)
    assert not fleet.simulated.store.rounds.recent(1) and "must upgrade it" in fleet.meters[0].node.waiting_for
