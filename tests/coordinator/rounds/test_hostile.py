import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.faults import PROFILE
from coordinator.rounds.presence import BURST
from coordinator.store.registry import Version
from coordinator.training.publishing import publish
from edge_sdk.core.model import BlobRef, Model
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.core.sums import PROTOCOL
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.membership import Membership
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.frames import Channel, Frame, Identity
from edge_sdk.protocol.invite import Invite
from firmware_bridge.core.errors import DataError
from tests.fleet_bench import blobs, run_for, small_fleet


@pytest.fixture
def fleet():
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(3))
    list(fleet.rounds())
    return fleet


def channel(fleet, number=0):
    return fleet.meters[number].node._link._channel


def refusal_of(fleet, frame):
    node = fleet.simulated.node
    before = node.rejections.copy()
    node.receive(frame, fleet.simulated.link.now)
    return next(iter(node.rejections - before), None)


def test_each_kind_of_bad_frame_is_refused_and_counted(fleet, caplog):
    caplog.set_level("INFO")
    frame = channel(fleet).seal(m.Status(PROFILE))
    other = small_fleet("ridge", {}, blobs(3)).meters[0].membership.channel().seal(m.Open(b"n"), in_session=False)
    assert refusal_of(fleet, frame[:-1] + bytes([frame[-1] ^ 1])) == "forged"
    assert refusal_of(fleet, frame) is None
    assert refusal_of(fleet, frame) == "replayed"
    assert refusal_of(fleet, other) == "foreign"
    assert refusal_of(fleet, frame + bytes(200_000)) == "oversized"
    assert refusal_of(fleet, b"junk") == "malformed"
    assert refusal_of(fleet, frame[:9] + bytes(8) + frame[17:]) == "unknown"
    assert refusal_of(fleet, channel(fleet).seal(m.Knock(b""))) == "unexpected"
    assert refusal_of(fleet, channel(fleet).seal(m.Want(bytes(32), 0, 10))) == "chunk"
    late = channel(fleet).seal(m.Status(PROFILE))
    fleet.simulated.restart()
    assert refusal_of(fleet, late) == "stale"
    assert "refused a message (forged, 1 so far)" in caplog.text


def test_a_revoked_meter_is_shut_out_at_once(fleet):
    fleet.simulated.store.roster.revoke(fleet.meters[0].id.hex())
    run_for(fleet, 1)
    assert refusal_of(fleet, channel(fleet).seal(m.Status(PROFILE))) == "revoked"


def test_a_large_fleet_is_surveyed_less_often_but_revokes_as_fast(fleet, monkeypatch):
    surveys = []
    monkeypatch.setattr("coordinator.rounds.node._SURVEY_S_A_METER", 10.0)
    monkeypatch.setattr(fleet.simulated.node, "_survey", surveys.append)
    run_for(fleet, 95)
    assert np.diff(surveys) == pytest.approx([30, 30], abs=2)
    fleet.simulated.store.roster.revoke(fleet.meters[0].id.hex())
    run_for(fleet, 1)
    assert len(surveys) == 3
    assert refusal_of(fleet, channel(fleet).seal(m.Status(PROFILE))) == "revoked"


def test_a_flood_is_cut_off_but_forgeries_cannot_silence_a_meter(fleet):
    forged = channel(fleet, 1).seal(m.Chunk(b"", 0, b""))[:-64] + bytes(64)
    for _ in range(int(BURST) + 10):
        refusal_of(fleet, channel(fleet).seal(m.Chunk(b"", 0, b"")))
        refusal_of(fleet, forged)
    assert refusal_of(fleet, channel(fleet).seal(m.Status(PROFILE))) == "flood"
    assert refusal_of(fleet, channel(fleet, 1).seal(m.Status(PROFILE))) is None


def answer_to_join(fleet, meter, secret, seed):
    store, node = fleet.simulated.store, fleet.simulated.node
    end = Membership(Invite("", store.fleet, meter, store.identity.public, secret), seed).channel()
    node.receive(end.seal(m.Join(secret, Identity(seed).public)), 0)
    return end.open(Frame.parse(node.sessions.outbox.pop()[1], store.fleet)).refusal


def test_an_invite_works_once_and_expires(fleet):
    roster = fleet.simulated.store.roster
    (member, secret), (old, its_secret) = roster.invite("", 60), roster.invite("", -1)
    assert "no such invite" in answer_to_join(fleet, member.id, b"guess", b"1" * 32)
    assert answer_to_join(fleet, member.id, secret, b"1" * 32) == ""
    assert answer_to_join(fleet, member.id, secret, b"1" * 32) == ""
    assert "has used the invite" in answer_to_join(fleet, member.id, secret, b"2" * 32)
    assert "expired" in answer_to_join(fleet, old.id, its_secret, b"3" * 32)


def test_a_meter_cannot_make_groups_without_end(fleet, monkeypatch):
    entry = fleet.simulated.catalogue.entry(PROFILE)[0]
    monkeypatch.setattr(fleet.simulated.catalogue, "entry", lambda profile: (replace(entry, profile=profile), None))
    for number in range(80):
        refusal_of(fleet, channel(fleet).seal(m.Status(Profile("harmonics", f"e{number}"), protocol=PROTOCOL)))
    assert len(fleet.simulated.store.progress.get("ridge").groups) == 64


@pytest.mark.slow
def test_junk_and_endless_chunks_fit_in_capped_memory():
    script = """
import os, resource
from benchmarks.processes import process_status
from edge_sdk.protocol import messages as m
from tests.fleet_bench import blobs, small_fleet
fleet = small_fleet("ridge", {"min_examples": 1}, blobs(3))
list(fleet.rounds())
node, end = fleet.simulated.node, fleet.meters[0].node._link._channel
resource.setrlimit(resource.RLIMIT_AS, (process_status(os.getpid(), "VmSize") * 1024 + 60_000_000,) * 2)
for n in range(1200):
    node.receive(end.seal(m.Chunk(os.urandom(32), n * 90_000, bytes(90_000))), n)
    for bomb in (b"\\x91" * 90_000, b"\\xdc\\x08\\x00" * 30_000)[: 2 * (n < 50)]:
        end._sent += 1
        node.receive(end._sign(end.session, end._sent, end._box.encrypt(bomb)), n)
print(node.rejections["malformed"])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "100\n"


def offer(fleet, data):
    store = fleet.simulated.store
    ref = store.blobs.put(data)
    store.registry.add(Version("ridge", {PROFILE.group: ref}))
    return ref


@pytest.mark.parametrize("damage", ["truncated", "garbage", "wrong shape", "in transit"])
def test_a_bad_model_is_refused_and_the_last_good_one_stays(fleet, damage):
    meter, store = fleet.meters[0], fleet.simulated.store
    good, model = meter.store.installed("model"), store.registry.model(store.registry.current("ridge"), PROFILE.group)
    meter.source.try_out = lambda classifier: classifier.learner.predict(np.zeros((1, 4)), {})
    changed = Model(
        model.header, model.arrays | {"head": np.ones((9, 3) if damage == "wrong shape" else (4, 3))}
    ).pack()
    ref = offer(fleet, {"truncated": changed[:-9], "garbage": os.urandom(500)}.get(damage, changed))
    if damage == "in transit":
        store.db.execute("UPDATE pieces SET data = ? WHERE digest = ?", bytes(ref.size), ref.digest)
    run_for(fleet, 2)
    assert meter.store.installed("model") == good
    assert meter.node.rejections["corrupt"] if damage == "in transit" else "was refused" in meter.node.waiting_for


def test_a_model_announced_under_another_key_is_refused(fleet):
    meter, store = fleet.meters[0], fleet.simulated.store
    impostor = Channel(store.fleet, meter.id, Identity(b"x" * 32), Identity(meter.membership.seed).public)
    impostor.begin(channel(fleet).session)
    impostor._sent = 999
    meter.node.receive(impostor.seal(m.State(b"t", 30, m.GroupStatus(model=m.Release(9, BlobRef.of(b"x"))))), 0)
    assert meter.node.rejections["forged"] == 1 and meter.node.group_status.model.version == 1


def test_an_encoder_that_is_not_the_one_named_is_refused(fleet):
    model = Classifier.installed(fleet.meters[0].store).learner
    spec = FeatureSpec("vi", "own", {"side": 32, "size": 4, "power": False, "digest": "0" * 64})
    header = replace(model.header, features=spec, files={"encoder": BlobRef.of(b"other")})
    with pytest.raises(DataError, match="not the one that the model names"):
        StoredExamples(fleet.meters[0].store).try_out(Classifier(Model(header, model.arrays), lambda _: b"other"))


class Judge:
    """Scores a model by a number that it carries."""

    def __init__(self, simulated):
        self.simulated = simulated

    def score(self, model):
        return float(model.arrays.get("score", 0.8))

    def shipped_score(self, model):
        return 0.0

    def ceiling(self, _):
        return 1.0


@pytest.mark.parametrize(
    ("simulated", "score", "published"),
    [(False, 0.79, False), (False, 0.8, True), (True, 0.5, True), (True, 0.3, False), (True, np.nan, False)],
)
def test_a_model_that_validates_worse_is_held_back(fleet, simulated, score, published):
    store = fleet.simulated.store
    model = store.registry.model(store.registry.current("ridge"), PROFILE.group)
    candidate = Model(model.header, model.arrays | {"score": np.array(score)})
    version = publish(store, Judge(simulated), Version("ridge", {}), {PROFILE.group: candidate})
    assert version.published == published == (store.registry.current("ridge").number == version.number)
