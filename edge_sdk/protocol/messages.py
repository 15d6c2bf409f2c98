"""Every message of the protocol, and its msgpack form: the class's name, then a map of its fields.

A later release may add kinds, and fields with defaults; a reader passes over fields that it does not know.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import msgpack

from edge_sdk.core.model import BlobRef, ModelHeader
from edge_sdk.core.profile import Profile
from edge_sdk.core.settings import from_mapping
from edge_sdk.core.sums import Request
from edge_sdk.protocol.errors import Rejected
from firmware_bridge.core.errors import SettingError

NOTHING_TO_GIVE = "had nothing to give"
LONGEST_LACK = 300
MOST_CERTIFICATES = 128  # In one message: 26 kB, which a bad link still carries in seconds.
CHUNK_BYTES = 96 * 1024
_INLINE_BYTES = 4 * 1024  # Larger vectors are fetched in chunks, at the coordinator's pace.
MAX_BLOB_BYTES = 1 << 30  # VGG16 in float32 is half of this.
_MAX_ITEMS = 2048  # With msgpack's own cap on depth, this bounds what a crafted header can reserve.


@dataclass(frozen=True)
class Message:
    """Anything that one end says to the other."""

    kinds: ClassVar[dict[str, type["Message"]]] = {}

    def __init_subclass__(cls) -> None:
        Message.kinds[cls.__name__] = cls


@dataclass(frozen=True)
class Join(Message):
    """Meter: here are the invite's secret and my public keys."""

    secret: bytes
    keys: bytes


@dataclass(frozen=True)
class Joined(Message):
    """Coordinator: you are enrolled, or the reason why not."""

    refusal: str = ""


@dataclass(frozen=True)
class Open(Message):
    """Meter: give me a session."""

    nonce: bytes


@dataclass(frozen=True)
class Opened(Message):
    """Coordinator: the session for that nonce."""

    nonce: bytes
    session: bytes


@dataclass(frozen=True)
class Knock(Message):
    """Coordinator: sessions that do not begin with `boot` have ended."""

    boot: bytes


@dataclass(frozen=True)
class SumMessage(Message):
    """Names one secure sum. `round` is random, and new for every attempt."""

    round: bytes
    name: str


@dataclass(frozen=True)
class Status(Message):
    """Meter: what I am, whether I have something to give, and which outcomes I have missed."""

    profile: Profile
    state_tag: bytes = b""
    ready: bool = False
    revision: bytes = b""
    """Opaque; it changes when the meter has new examples."""
    unsettled: tuple[SumMessage, ...] = ()
    protocol: int = 1
    """The rules for sums that I follow."""
    supply: int = 0
    """My nominal mains voltage, 120 or 230; 0 if I do not know it."""
    edition: int = 0
    """Rises from 1 whenever this status changes."""
    model: int = 0
    student: int = 0
    """The versions that I use; 0 for none."""
    copied: bool = False
    """Whether I have seen another meter use my keys."""
    lacks: str = ""
    """What is missing or wrong in a plug-in that my group's rounds need."""
    exact_sums: bool = False
    """Whether my household has agreed to sums without noise."""
    budget: float = 0.0
    """The most that further sums may cost me now."""
    spent: float = 0.0
    """What all my noisy sums have ever cost. It only rises."""
    enrolment_key: bytes = b""
    """The one that I am under; empty for the coordinator's own."""
    epoch: str = ""
    """Of the model that `ready` and `revision` speak of."""


@dataclass(frozen=True)
class Release:
    """A published model."""

    version: int
    ref: BlobRef


@dataclass(frozen=True)
class GroupStatus:
    """What the fleet holds for one group of meters."""

    header: ModelHeader | None = None
    """Of the group's next round, with only the files that outlast rounds. None if the group is not served."""
    model: Release | None = None
    student: Release | None = None
    note: str = ""
    """Why no round is running, in words for the householder."""
    protocol: int = 1
    """The rules for sums that the coordinator follows."""
    scoring: bool = False
    """Whether meters hold examples out of training, to score each new model on."""
    cost: float = math.inf
    """The privacy budget that a meter needs for the next sums. It is infinite if they are exact."""
    enrolment_key: bytes = b""
    """As in `Status`. Only the meters under this one are called, since they refuse all others."""


@dataclass(frozen=True)
class State(Message):
    """Coordinator: the answer to `Status`. `standing` is left out when the meter's tag is current."""

    tag: bytes
    heartbeat_s: float
    standing: GroupStatus | None = None
    """None if the meter has it already. Meters of earlier releases read it by this name."""
    round: bytes = b""
    """The round that still waits for this meter to train, if any."""
    edition: int = 0
    """Of the newest `Status` that I have. While that is current, send beats in its place."""
    ask_every: int = 1
    """Ask for an echo with one beat in this many."""
    spent: float = 0.0
    """The greatest `Status.spent` that this meter has reported, which a restored backup will have forgotten."""


@dataclass(frozen=True)
class Want(Message):
    """Either end: send me this part of a blob."""

    digest: bytes
    start: int
    length: int


@dataclass(frozen=True)
class Chunk(Message):
    """Either end: the answer to `Want`."""

    digest: bytes
    start: int
    data: bytes


@dataclass(frozen=True)
class Call(Message):
    """Coordinator: train on this model, and take part in these sums."""

    round: bytes
    model: BlobRef
    requests: tuple[Request, ...]
    seed: int = 0
    """For training alone."""
    scoring: bool = False
    """As in `GroupStatus`."""
    number: int = 0
    """The round's, by which later calls name it."""
    counts: tuple[int, ...] = ()
    """Give the examples that these rounds counted. This round's own number asks for those not yet counted."""
    rejected: tuple[int, ...] = ()
    """Rounds whose sums were thrown away, so that what they held may be sent again."""
    baseline: BlobRef | None = None
    """The model that a sum of scores compares `model` with."""


@dataclass(frozen=True)
class Decline(SumMessage):
    """Meter: count me out of this sum."""

    reason: str
    accused: tuple[int, ...] = ()
    """The positions of the neighbours whose shares did not decrypt."""


@dataclass(frozen=True)
class Keys(SumMessage):
    """Meter: this sum's public mask key, then a commitment to the self-mask's seed."""

    keys: bytes
    enrolment_key: bytes = b""
    certificate: bytes = b""
    """Mine, under that key. Both are empty where the coordinator issues the certificates."""


@dataclass(frozen=True)
class Neighbours(SumMessage):
    """Coordinator: the whole cohort, and the public mask key of each holder of your shares."""

    roster: bytes
    """Each meter's id and nonce, from which `graph.draw_seats` gives the positions."""
    threshold: int
    keys: tuple[bytes, ...]
    least_meters: int
    """The fewest survivors with which any meter is to help open the sum."""


@dataclass(frozen=True)
class CertificatesWanted(SumMessage):
    """Meter: I have not met these meters of the cohort."""

    meters: tuple[bytes, ...]


@dataclass(frozen=True)
class Certificates(SumMessage):
    """Coordinator: the answer to `CertificatesWanted`."""

    certificates: tuple[bytes, ...]


@dataclass(frozen=True)
class Shares(SumMessage):
    """Meter: shares of my two secrets, encrypted to each holder."""

    sealed: tuple[bytes, ...]


@dataclass(frozen=True)
class Relay(SumMessage):
    """Coordinator: who dealt shares, as a bit a position, and the shares that your neighbours dealt you."""

    dealt: bytes
    sealed: tuple[bytes, ...]


@dataclass(frozen=True)
class Masked(SumMessage):
    """Meter: my masked vector, here if it is small, and otherwise to be fetched."""

    ref: BlobRef
    data: bytes
    tags: bytes
    """For my neighbours, from `Holding.vector_tags`."""
    spent: float = 0.0
    """As in `Status`, with this vector's cost."""

    @classmethod
    def of(cls, round_id: bytes, name: str, vector: bytes, tags: bytes, spent: float = 0.0) -> "Masked":
        """Announce a vector."""
        return cls(round_id, name, BlobRef.of(vector), vector if len(vector) <= _INLINE_BYTES else b"", tags, spent)


@dataclass(frozen=True)
class Survivors(SumMessage):
    """Coordinator: one bit a position, set where the vector is in the sum. Unmasking has begun."""

    bits: bytes
    confirmations: bytes = b""
    """Each position's tag for you, from its `Confirm`; empty until a quorum has confirmed."""
    vector_tags: bytes = b""
    """Each neighbour's tag for you, from its `Masked`."""


@dataclass(frozen=True)
class Confirm(SumMessage):
    """Meter: I accept this survivor list and no other, and will reveal shares once a quorum has too."""

    tags: bytes


@dataclass(frozen=True)
class Reveal(SumMessage):
    """Meter: for each neighbour one share, of its self-mask if it survived and of its mask key if not."""

    shares: tuple[bytes, ...]


@dataclass(frozen=True)
class Outcome(SumMessage):
    """Coordinator: the sum is over; `spent` if you were on a survivor list."""

    spent: bool


def encode(message: Message) -> bytes:
    """Return a message's plain bytes."""
    return bytes(msgpack.packb((type(message).__name__, message), default=vars))


def decode(data: bytes) -> Message:
    """Read a message, checking the type of every field."""
    try:
        kind, fields = msgpack.unpackb(data, max_array_len=_MAX_ITEMS, max_map_len=_MAX_ITEMS, max_ext_len=0)
        return from_mapping(Message.kinds[kind], fields, strict=False)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, SettingError) as error:
        raise Rejected("malformed", f"not a message of this protocol ({type(error).__name__})") from error
