import pytest

from coordinator.service.standby.duplicates import DuplicateCheck, DuplicateCoordinator
from coordinator.store import FleetStore
from edge_sdk.protocol.errors import Rejected


def test_the_later_of_two_coordinators_stands_down_but_not_for_a_replay(caplog):
    store = FleetStore()
    first, second = DuplicateCheck(store), DuplicateCheck(store)
    second.receive(announced := first.tick(0)[0])
    first.receive(second.tick(0)[0])
    assert "told to stand down" in caplog.text
    with pytest.raises(DuplicateCoordinator, match="another coordinator has been serving this fleet"):
        second.receive(answer := first.tick(1)[0])
    restarted = DuplicateCheck(store)
    for frame in (announced, answer):
        restarted.receive(frame)
    for frame in (answer[:-16] + bytes(16), b""):
        with pytest.raises(Rejected, match="does not verify"):
            restarted.receive(frame)


def test_coordinators_that_share_a_log_leave_it_to_the_lease():
    store = FleetStore()
    store.replication.enable("log", 15)
    first, second = DuplicateCheck(store), DuplicateCheck(store)
    first.receive(second.tick(0)[0])
    second.receive(first.tick(0)[0])
    assert not first.tick(1) and not second.tick(1)
