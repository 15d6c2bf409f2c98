"""A meter's place in a fleet, and the limits that it holds the coordinator to.

`joining.py` writes a `Membership` into `meter.db`. The meter's keys, its channel to the coordinator and its view of who
is a real meter all come from it.
"""

from dataclasses import asdict, dataclass, field

from edge_sdk.core.privacy import MOST_EPSILON, YEARLY_EPSILON
from edge_sdk.core.settings import from_mapping, require_range
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.enrolment import Keyring, fingerprint
from edge_sdk.protocol.frames import Channel, Identity
from edge_sdk.protocol.invite import Invite


@dataclass(frozen=True)
class Limits:
    """What this meter refuses, whatever the coordinator asks."""

    floor: int = 3
    """The fewest meters in any sum that it joins."""
    epoch_interval_s: float = 86_400.0
    """Running time that must pass before examples are sent again in a new epoch of exact sums."""
    epsilon: float = YEARLY_EPSILON
    """The household's privacy budget for a year, all noisy sums together. Less is more private."""
    share_names: bool = False
    """Whether it tells the fleet, without saying who it is, of appliance names that the vocabulary lacks."""
    exact_sums: bool = False
    """Whether it joins sums without noise, from which a coordinator can learn about this home."""

    def __post_init__(self) -> None:
        require_range("floor", self.floor, 2)
        require_range("epoch_interval_s", self.epoch_interval_s, 0)
        require_range("epsilon", self.epsilon, 0, MOST_EPSILON)


@dataclass(frozen=True)
class Membership:
    """Kept in the meter's store from the moment it asks to join."""

    invite: Invite
    seed: bytes = field(repr=False)
    """The meter's own keys come from it."""
    limits: Limits = Limits()
    enrolled: bool = False

    @classmethod
    def load(cls, store: MeterStore) -> "Membership | None":
        """Return what the store holds, if anything."""
        kept = store.db.get("membership")
        return None if kept is None else from_mapping(cls, kept)

    def save(self, store: MeterStore) -> None:
        """Keep it in the store."""
        store.db.set("membership", asdict(self))

    def channel(self) -> Channel:
        """Return this meter's end of its channel to the coordinator."""
        invite = self.invite
        return Channel(invite.fleet, invite.meter, Identity(self.seed), invite.coordinator_keys)

    @property
    def enrolment_key(self) -> bytes:
        """The separate key that this meter is under; empty if it is the coordinator's."""
        return self.invite.voucher.enrolment_key if self.invite.voucher else b""

    def keyring(self) -> Keyring:
        """Return a keyring that has not yet met another meter."""
        invite, key = self.invite, Identity(self.seed).box
        if invite.voucher is None:
            return Keyring(invite.fleet, invite.meter, bytes(key), invite.coordinator_keys[:32], b"")
        certificate = invite.voucher.certify(invite.fleet, invite.meter, bytes(key.public_key))
        return Keyring(invite.fleet, invite.meter, bytes(key), invite.voucher.enrolment_key, certificate)

    def enrolment(self) -> str:
        """Return who says which meters are real, for the householder."""
        if self.invite.voucher is None:
            return "The coordinator holds the enrolment key, so this home trusts it not to invent meters."
        key = fingerprint(self.invite.voucher.enrolment_key)
        return f"A separate enrolment key, {key}, says which meters are real. Check it with your installer."
