import os
import tracemalloc
from dataclasses import replace

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.core.model import BlobRef
from edge_sdk.core.profile import Profile
from edge_sdk.core.sums import Request
from edge_sdk.protocol import messages as m
from edge_sdk.protocol import shamir
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import JOINING, NO_SESSION, Channel, Frame, Identity
from edge_sdk.protocol.graph import Graph
from edge_sdk.protocol.invite import Invite
from edge_sdk.protocol.transfer import Download
from firmware_bridge.core.errors import SettingError

FLEET, METER = b"f" * 8, b"m" * 8
STATUS = m.Status(Profile("vi"), b"tag", True, b"1", (m.SumMessage(b"r", "counts"),))
OUTCOME = m.Outcome(b"r", "counts", True)
plain_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["digest", "size", "name", "width"]), inner)
    ),
    max_leaves=6,
)


def ends(fleet=FLEET):
    one, other = Identity(b"1" * 32), Identity(b"2" * 32)
    pair = Channel(fleet, METER, one, other.public), Channel(fleet, METER, other, one.public)
    for end in pair:
        end.begin(b"s" * 16)
    return pair


def test_a_frame_opens_once_in_any_order():
    sender, receiver = ends()
    frames = [Frame.parse(sender.seal(STATUS), FLEET) for _ in range(3)]
    assert [receiver.open(frame) for frame in frames[::-1]] == [STATUS] * 3
    for frame in frames:
        with pytest.raises(Rejected, match="here before"):
            receiver.open(frame)


@pytest.mark.parametrize("message", [STATUS, OUTCOME])
def test_a_change_to_any_byte_is_refused(message):
    sender, receiver = ends()
    frame = sender.seal(message)
    for at in range(len(frame)):
        for wrong in (frame[:at], *(frame[:at] + bytes([frame[at] ^ bit]) + frame[at + 1 :] for bit in (1, 2))):
            with pytest.raises(Rejected):
                receiver.open(Frame.parse(wrong, FLEET))
    assert receiver.open(Frame.parse(frame, FLEET)) == message


def test_only_frames_of_rounds_go_unsigned_and_only_within_a_session():
    sender, _ = ends()
    messages = (STATUS, m.Want(b"", 0, 1), OUTCOME, m.Chunk(b"", 0, b""), m.Call(b"", BlobRef(b"", 0), ()))
    assert [sender.seal(message)[0] for message in messages] == [1, 1, 3, 3, 3]
    for session in (NO_SESSION, JOINING):
        sender.begin(session)
        with pytest.raises(Rejected, match="format 3"):
            Frame.parse(sender.seal(OUTCOME), FLEET)


@pytest.mark.parametrize("message", [STATUS, OUTCOME])
def test_a_frame_cannot_be_moved_to_another_fleet_or_sent_back(message):
    frame = ends(b"g" * 8)[0].seal(message)
    with pytest.raises(Rejected, match="another fleet"):
        Frame.parse(frame, FLEET)
    with pytest.raises(Rejected, match="does not verify"):
        ends()[1].open(Frame.parse(frame.replace(b"g" * 8, FLEET), FLEET))
    with pytest.raises(Rejected, match="does not verify"):
        ends()[0].open(Frame.parse(ends()[0].seal(message), FLEET))


@settings(max_examples=400)
@given(st.sampled_from(sorted(m.Message.kinds)), st.data())
def test_the_decoder_gives_a_message_or_a_refusal(kind, data):
    fields = st.fixed_dictionaries({}, optional=dict.fromkeys(m.Message.kinds[kind].__dataclass_fields__, plain_values))
    good = m.encode(STATUS)
    spliced = st.builds(
        lambda at, junk: good[:at] + junk + good[at + len(junk) :], st.integers(0, len(good)), st.binary(max_size=4)
    )
    try:
        assert isinstance(
            m.decode(data.draw(fields.map(lambda f: msgpack.packb((kind, f))) | spliced | st.binary())), m.Message
        )
    except Rejected as refusal:
        assert refusal.kind == "malformed"


@pytest.mark.parametrize(
    "bomb", [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xdc\x08\x00" * 30_000, b"\xc6\x7f\xff\xff\xff"], ids=len
)
def test_a_payload_that_claims_to_be_huge_costs_little(bomb):
    tracemalloc.start()
    with pytest.raises(Rejected):
        m.decode(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_message_nested_past_pythons_limit_is_refused():
    flat = m.encode(m.Call(b"", BlobRef(b"", 0), (Request("", {}, {"deep": "here"}),)))
    with pytest.raises(Rejected):
        m.decode(flat.replace(b"\xa4here", b"\x91" * 1000 + b"\x00"))


def test_fields_of_a_later_release_are_passed_over():
    assert m.decode(msgpack.packb(("Open", {"nonce": b"n", "colour": "blue"}))) == m.Open(b"n")


@given(st.integers(2, 30), st.randoms(use_true_random=False))
def test_any_threshold_of_shares_opens_a_secret_and_fewer_do_not(holders, rng):
    secret, threshold = os.urandom(32), holders // 2 + 1
    chosen = rng.sample(list(enumerate(shamir.split(secret, holders, threshold))), threshold)
    assert shamir.combine(dict(chosen)) == secret != shamir.combine(dict(chosen[1:]))


def test_a_threshold_of_half_is_refused():
    with pytest.raises(Rejected, match="above half"):
        Graph(10, 10, 5)


def test_only_the_chunk_that_was_asked_for_is_kept():
    download = Download(ref := BlobRef(b"d", 10**9))
    want = download.want(0)
    assert not download.accept(m.Chunk(ref.digest, 5, b"x"), 0) and not download.accept(m.Chunk(b"e", 0, b"x"), 0)
    with pytest.raises(Rejected):
        download.accept(m.Chunk(ref.digest, 0, b"x"), 0)
    assert download.accept(m.Chunk(ref.digest, 0, bytes(want.length)), 30)
    assert download.want(30).length == want.length // 2


def test_an_invite_survives_mail_and_a_damaged_one_says_so():
    invite = Invite("mqtt://h:1", FLEET, METER, bytes(64), b"secret-bytes", "hunter2")
    text = invite.text()
    assert Invite.parse(f' "{text[:40]}\r\n  {text[40:]}" ') == replace(invite)
    assert "hunter2" not in repr(invite) and "secret-bytes" not in repr(invite)
    with pytest.raises(SettingError, match="cut short"):
        Invite.parse(text[:-3])
