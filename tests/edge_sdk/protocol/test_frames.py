"""Sessions, replays and joining, at the limits of each."""

import hashlib
import logging
from dataclasses import dataclass, replace

import msgpack
import pytest

from edge_sdk.core.model import BlobRef
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected, Rejections
from edge_sdk.protocol.frames import JOINING, MAX_FRAME_BYTES, NO_SESSION, Channel, Frame, Identity, topic
from edge_sdk.protocol.invite import Invite
from firmware_bridge.core.errors import SettingError
from tests.sum_bench import FLEET, rejected

METER, SESSION, KNOCK = b"m" * 8, b"s" * 16, m.Knock(b"boot")
ONE, OTHER = Identity(b"1" * 32), Identity(b"2" * 32)


@pytest.fixture
def sender():
    channel = Channel(FLEET, METER, ONE, OTHER.public)
    channel.begin(SESSION)
    return channel


@pytest.fixture
def receiver():
    return Channel(FLEET, METER, OTHER, ONE.public)


def sealed(channel, message=KNOCK, **options):
    return Frame.parse(channel.seal(message, **options), FLEET)


def test_a_seed_gives_the_keys_that_it_gave_in_the_first_release():
    assert hashlib.sha256(Identity(b"1" * 32).public).hexdigest()[:16] == "16b592bf80a662f8"


def test_topics():
    assert topic(b"\1\2", "up", b"\xab") == "edge-sdk/0102/up/ab"
    assert topic(b"\1\2", "down", None) == "edge-sdk/0102/down/+"


def test_a_frame_is_refused_by_its_header_and_size_alone(sender):
    data = sender.seal(KNOCK)
    assert Frame.parse(data[:146], FLEET).meter == Frame.parse(data.ljust(MAX_FRAME_BYTES), FLEET).meter == METER
    for kind, wrong in {
        "oversized": data.ljust(MAX_FRAME_BYTES + 1),
        "malformed": data[:145],
        "version": b"\x63" + data[1:],
        "foreign": data[:1] + bytes(8) + data[9:],
    }.items():
        with rejected(kind):
            Frame.parse(wrong, FLEET)


def test_frames_are_numbered_from_one_in_each_session_and_not_at_all_outside(sender):
    frames = [sealed(sender), sealed(sender, in_session=False), sealed(sender)]
    sender.begin(b"t" * 16)
    assert [(each.session, each.sequence) for each in (*frames, sealed(sender))] == [
        (SESSION, 1),
        (NO_SESSION, 0),
        (SESSION, 2),
        (b"t" * 16, 1),
    ]


def test_a_late_frame_opens_once_until_256_newer_ones_have_come(sender, receiver):
    frames = [None, *(sealed(sender) for _ in range(600))]
    for sequence in (3, 258, 4, 257, 600, 345, 599):
        assert receiver.open(frames[sequence]) == KNOCK
        with rejected("replayed"):
            receiver.open(frames[sequence])
        if sequence == 258:
            for old in (3, 2):
                with rejected("replayed"):
                    receiver.open(frames[old])
    with rejected("replayed"):
        receiver.open(frames[344])
    assert [receiver.open(frames[sequence]) for sequence in range(346, 599)] == [KNOCK] * 253


def test_a_new_session_starts_its_count_afresh_and_a_frame_outside_any_leaves_it_alone(sender, receiver):
    first, outside = sealed(sender), sealed(sender, in_session=False)
    assert [receiver.open(frame) for frame in (outside, outside, first, outside)] == [KNOCK] * 4
    assert receiver.session == SESSION
    with rejected("replayed"):
        receiver.open(replace(first, sequence=0))
    sender.begin(b"t" * 16)
    assert receiver.open(sealed(sender)) == KNOCK and receiver.session == b"t" * 16


def test_only_a_frame_that_verifies_counts_as_a_sign_of_life(sender, receiver):
    frame, signs = sealed(sender), []
    with rejected("forged"):
        receiver.open(replace(frame, signature=bytes(64)), lambda: signs.append("forged"))
    assert receiver.session == NO_SESSION
    receiver.open(frame, lambda: signs.append("true"))
    assert signs == ["true"]


def test_a_request_to_join_must_be_signed_by_the_keys_in_it(sender):
    frame = sealed(sender, m.Join(b"secret", ONE.public))
    assert (frame.session, frame.sequence, frame.join(OTHER)) == (JOINING, 0, m.Join(b"secret", ONE.public))
    for kind, keys in (
        ("forged", OTHER.public),
        ("forged", ONE.public[:32] + bytes(32)),
        ("malformed", ONE.public[:32]),
    ):
        with rejected(kind):
            sealed(sender, m.Join(b"secret", keys)).join(OTHER)
    with rejected("forged"):
        frame.join(ONE)


@pytest.mark.parametrize(
    "padding", [[0] * 2049, dict.fromkeys(map(str, range(2049))), msgpack.ExtType(1, b"x")], ids=type
)
def test_a_message_with_too_many_items_or_an_extension_is_refused(padding):
    with rejected("malformed"):
        m.decode(msgpack.packb(("Knock", {"boot": b"", "padding": padding})))


def test_a_vector_travels_in_its_announcement_up_to_four_kilobytes():
    small, large = bytes(4096), bytes(4097)
    assert m.Masked.of(b"r", "n", small, b"t") == m.Masked(b"r", "n", BlobRef.of(small), small, b"t", 0.0)
    assert m.Masked.of(b"r", "n", large, b"t", 2.0) == m.Masked(b"r", "n", BlobRef.of(large), b"", b"t", 2.0)


def test_a_flood_of_refusals_is_counted_and_hardly_logged(caplog):
    counts = Rejections()
    with caplog.at_level(logging.INFO):
        for kind in ["forged"] * 120 + ["version"]:
            counts.note(Rejected(kind, "why"))
    assert counts == {"forged": 120, "version": 1}
    told = ("forged, 1", "forged, 10", "forged, 100", "version, 1")
    assert caplog.messages == [f"refused a message ({count} so far): why" for count in told]


def test_an_invite_of_a_later_release_may_hold_more():
    @dataclass(frozen=True)
    class Later(Invite):
        colour: str = "blue"

    fields = ("mqtt://h:1", FLEET, METER, bytes(64), b"secret")
    assert Invite.parse(Later(*fields).text()) == Invite(*fields)


@pytest.mark.parametrize("secret", [b"s" * length for length in range(3)])
def test_an_invite_is_one_word_of_any_length_with_a_checksum(secret):
    invite = Invite("mqtt://h:1", FLEET, METER, bytes(64), secret)
    text = invite.text()
    assert "=" not in text and [Invite.parse(f"{a}{text}{b}") for a, b in ("<>", "``", "''")] == [invite] * 3
    with pytest.raises(SettingError, match="starts with edge1-"):
        Invite.parse("X" + text)
    with pytest.raises(SettingError, match="mistyped"):
        Invite.parse(text.replace("AAAA", "AABA", 1))
