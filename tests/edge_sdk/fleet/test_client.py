import pytest

from edge_sdk.fleet.client import take_in
from edge_sdk.io.mqtt import BrokerAddress, Connection
from tests.fleet_bench import blobs, run_for, small_fleet


@pytest.mark.parametrize(("small_fleet_size", "in_round_s", "at_rest_s"), [(1000, 2, 2), (2, 10, 40)])
def test_a_large_fleet_returns_slowly_and_its_round_first(monkeypatch, small_fleet_size, in_round_s, at_rest_s):
    monkeypatch.setattr("coordinator.rounds.node._SMALL_FLEET", small_fleet_size)
    fleet = small_fleet("fedavg", {"rounds": 1}, blobs(3))
    run_for(fleet, 60)
    node, connection = fleet.meters[0].node, Connection(BrokerAddress("127.0.0.1", 1))
    for later_s, spread_s in ((0, in_round_s), (3600, at_rest_s)):
        with monkeypatch.context() as patch:
            patch.setattr("time.monotonic", lambda later_s=later_s: fleet.simulated.link.now + later_s)
            take_in(node, connection, 0, 0)
        assert connection.spread_s == spread_s
