"""Beats, meters that go offline, storms of sessions, and two copies of one end."""

import pytest

from coordinator.config.settings import Rules
from coordinator.research.simulation.links import MemoryLink
from coordinator.store.registry import Version
from edge_sdk.fleet.node import MeterNode
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.beats import ASKING, BEAT_FORMAT, QUIET
from tests.fleet_bench import blobs, give_more, run_for, small_fleet

RULES = Rules(gather_s=1, rest_s=0, scoring=False)


class Cutting(MemoryLink):
    """Dead meters neither hear nor speak, deaf ones only speak, and a copy hears all that its original does."""

    def __init__(self):
        super().__init__()
        self.dead, self.deaf, self.copies, self.frames = set(), set(), {}, []

    def step(self, fleet):
        down, self.now = self._down, self.now + (0.01 if self._down else 0.5)
        for meter, node in [*((m.id, m.node) for m in fleet.meters.values()), *self.copies.items()]:
            if meter not in self.dead:
                for frame in (frame for to, frame in down if to == meter not in self.deaf):
                    self.frames.append(("down", frame))
                    node.receive(frame, self.now)
                for frame in node.tick(self.now):
                    self.frames.append(("up", frame))
                    fleet.node.receive(frame, self.now)
        self._down = fleet.node.tick(self.now)


def at_rest(meters=3):
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(meters), RULES, link := Cutting())
    run_for(fleet, 20)
    assert fleet.simulated.store.registry.current("ridge")
    link.frames.clear()
    return fleet, link


def online(fleet):
    node = fleet.simulated.node
    return [node.online(node.sessions.peers[meter.id], fleet.simulated.link.now) for meter in fleet.meters]


@pytest.mark.parametrize(("small", "echoes"), [(1000, 24), (0, 6)])
def test_at_rest_only_beats_flow_and_a_large_fleet_echoes_one_in_four(monkeypatch, small, echoes):
    monkeypatch.setattr("coordinator.rounds.node._SMALL_FLEET", small)
    fleet, link = at_rest()
    run_for(fleet, 245)
    assert all(frame.startswith(BEAT_FORMAT) and len(frame) == 66 for _, frame in link.frames)
    assert [[way for way, _ in link.frames].count(way) for way in ("up", "down")] == [24, echoes]
    assert all(online(fleet)) and all(meter.node.settled for meter in fleet.meters)


def test_a_killed_meter_is_offline_in_75_s_whatever_is_replayed_or_forged():
    fleet, link = at_rest()
    run_for(fleet, 31)
    node, victim = fleet.simulated.node, fleet.meters[0]
    link.dead.add(victim.id)
    old = [frame for _, frame in link.frames if victim.id in frame]
    forged = victim.node._link.beat(QUIET, victim.node.state_tag)[:-1]
    for _ in range(15):
        run_for(fleet, 5)
        for frame in (*old, forged[:-8] + bytes(9), forged):
            node.receive(frame, link.now)
    assert online(fleet) == [False, True, True]
    assert node.rejections == {"replayed": 30, "forged": 15, "malformed": 15}
    link.dead.clear()
    run_for(fleet, 2)
    assert all(online(fleet))


def test_a_beat_brings_the_news_that_a_meter_missed_and_it_reports_its_model():
    fleet, link = at_rest()
    store, meter = fleet.simulated.store, fleet.meters[0]
    link.deaf.add(meter.id)
    version = store.registry.add(Version("ridge", store.registry.current("ridge").models))
    run_for(fleet, 2)
    link.deaf.clear()
    status = fleet.simulated.node.sessions.peers[meter.id].status
    assert status.model == version.number - 1
    run_for(fleet, 35)
    assert fleet.simulated.node.sessions.peers[meter.id].status.model == version.number


def test_a_meter_whose_link_returns_sends_a_beat_and_one_that_is_never_answered_says_so():
    fleet, link = at_rest()
    meter = fleet.meters[0]
    meter.node.connected()
    assert meter.node.tick(link.now)[0][41] == ASKING
    link.deaf.add(meter.id)
    run_for(fleet, 45)
    assert not meter.node.answered


def test_a_meter_that_is_busy_training_stays_audible():
    fleet, link = at_rest()
    busy = fleet.meters[0]
    assert not busy.node.pulse(link.now)
    link.dead.add(busy.id)
    for _ in range(100):
        run_for(fleet, 2)
        for frame in busy.node.pulse(link.now):
            fleet.simulated.node.receive(frame, link.now)
        assert all(online(fleet))


def test_a_round_gives_up_on_an_offline_meter_and_names_it():
    fleet, link = at_rest()
    node, store, victim = fleet.simulated.node, fleet.simulated.store, fleet.meters[0]
    give_more(fleet, 1)
    while not node.schedulers["ridge"].rounds:
        link.step(fleet.simulated)
    link.dead.add(victim.id)
    start_s = link.now
    while node.schedulers["ridge"].rounds:
        link.step(fleet.simulated)
    (entry,) = store.rounds.recent(1)
    assert 60 < link.now - start_s < 80 and entry.outcome == "failed"
    assert [meter.id.hex() in entry.detail for meter in fleet.meters] == [True, False, False]


def test_a_storm_of_sessions_is_spread_and_everyone_gets_in(monkeypatch):
    fleet, link = at_rest(12)
    monkeypatch.setattr("coordinator.rounds.sessions.SESSIONS_AT_ONCE", 2.0)
    monkeypatch.setattr("coordinator.rounds.sessions.SESSIONS_A_SECOND", 1.0)
    fleet.simulated.restart()
    node = fleet.simulated.node
    node.connected()
    for meter in fleet.meters[:6]:
        meter.restart()
    counts = []
    for _ in range(40):
        run_for(fleet, 2)
        counts.append(sum(node.online(peer, link.now) for peer in node.sessions.peers.values()))
    assert counts[0] <= 5 and counts[-1] == 12 and node.rejections["busy"]


@pytest.mark.parametrize("after_s", [0, 60])
def test_of_two_copies_of_a_meter_one_stands_down_and_says_why(after_s, caplog):
    fleet, link = at_rest()
    original = fleet.meters[0]
    original.restart()
    run_for(fleet, 1 + after_s)
    copy = link.copies[original.id] = MeterNode(
        MeterStore(None), original.membership, original.profile, original.source
    )
    run_for(fleet, 20)
    stays, goes = (original.node, copy) if after_s else (copy, original.node)
    assert "another meter is using this one's keys" in goes.waiting_for and "stands down" in caplog.text
    refused = fleet.simulated.node.rejections.total()
    run_for(fleet, 200)
    assert stays.answered and not stays.stood_down and not goes.answered and all(online(fleet))
    assert fleet.simulated.node.rejections.total() == refused


def test_frames_of_a_meters_earlier_life_do_not_make_it_stand_down():
    fleet, link = at_rest()
    meter = fleet.meters[0]
    for _ in range(3):
        meter.restart()
        run_for(fleet, 2)
        for way, frame in list(link.frames):
            (meter.node if way == "down" else fleet.simulated.node).receive(frame, link.now)
    run_for(fleet, 40)
    assert meter.node.answered and not meter.node.stood_down
