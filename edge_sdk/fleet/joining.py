"""Redeeming an invite: the meter makes its keys, and sends the public ones with the invite's secret.

This is the one exchange outside a session. It leaves a `Membership` in `meter.db`, on which `FleetClient` then runs.
"""

import os
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from edge_sdk.fleet.broker import connection_of
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.enrolment import fingerprint
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import Frame, Identity, topic
from edge_sdk.protocol.invite import Invite
from edge_sdk.protocol.messages import Join, Joined
from firmware_bridge.core.errors import Refusal

_RETRY_S = 2.0


def join(
    folder: str | Path, invite: str, limits: Limits | None = None, *, timeout_s: float = 30.0, leave: bool = False
) -> None:
    """Enrol the meter in `folder`. Repeating it with the same invite is safe.

    A meter that is in another fleet, or under another invite or enrolment key, is moved only if `leave` is set.

    Args:
        folder: The meter's state folder, which is made if need be.
        invite: The text that `fedcoord invite` printed.
        limits: What the meter refuses, whatever the coordinator asks. By default it keeps those that it has, but
            for any consent that it gave to another fleet.
        timeout_s: Seconds to wait for the coordinator's answer.
        leave: Whether to leave the fleet that the meter is in.

    Raises:
        Refusal: The invite is damaged, used or expired, nobody answers, or the meter is in another fleet.
    """
    asked = Invite.parse(invite)
    with closing(MeterStore(folder)) as store:
        old = Membership.load(store)
        same = old is not None and (old.invite.fleet, old.invite.meter) == (asked.fleet, asked.meter)
        if old is not None and old.enrolled and not same and not leave:
            raise Refusal(f"the meter in {folder} is in a fleet already; pass --leave, or choose another --state")
        if old is not None and same and not leave:
            asked = _under_the_same_key(asked, old.invite)
        # The seed is stored first, so that a lost answer does not strand the invite with forgotten keys.
        seed = old.seed if old else os.urandom(32)
        membership = Membership(asked, seed, limits or _kept_limits(old, asked))
        if old is None:
            membership.save(store)
        if not (same and old is not None and old.enrolled):
            redeem(membership, timeout_s)
        replace(membership, enrolled=True).save(store)


def _under_the_same_key(renewed: Invite, old: Invite) -> Invite:
    """A renewed invite comes from the operator, so it may neither take a separate enrolment key away nor replace it."""
    if old.voucher and renewed.voucher and renewed.voucher.enrolment_key != old.voucher.enrolment_key:
        present, offered = fingerprint(old.voucher.enrolment_key), fingerprint(renewed.voucher.enrolment_key)
        raise Refusal(
            f"this meter is under the enrolment key {present}, and the invite is signed by {offered}; "
            "pass --leave only if your installer confirms the new one"
        )
    return replace(renewed, voucher=renewed.voucher or old.voucher)


def limits_for(folder: Path, invite: str) -> Limits:
    """Return the limits that a meter keeps when it joins: those that it has, but no consent given to another fleet."""
    asked = Invite.parse(invite)
    with closing(MeterStore(folder)) as store:
        return _kept_limits(Membership.load(store), asked)


def _kept_limits(old: Membership | None, invite: Invite) -> Limits:
    if old is None:
        return Limits()
    return old.limits if old.invite.fleet == invite.fleet else replace(old.limits, share_names=False, exact_sums=False)


def redeem(membership: Membership, timeout_s: float) -> None:
    """Ask the coordinator to enrol these keys, until it answers."""
    invite, channel = membership.invite, membership.channel()
    request = Join(invite.secret, Identity(membership.seed).public)
    deadline_s, due_s = time.monotonic() + timeout_s, 0.0
    with connection_of(membership) as connection:
        while (now := time.monotonic()) < deadline_s:
            if connection.connected and now >= due_s:
                connection.publish(topic(invite.fleet, "up", invite.meter), channel.seal(request))
                due_s = now + _RETRY_S
            if (received := connection.receive(0.2)) is None:
                continue
            with suppress(Rejected):
                if isinstance(answer := channel.open(Frame.parse(received[1], invite.fleet)), Joined):
                    if answer.refusal:
                        raise Refusal(f"{answer.refusal}; ask for a new one from `fedcoord invite`")
                    return
        silent = f"no answer from the coordinator through {connection.node.url}; is `fedcoord serve` running?"
        raise Refusal(
            f"{connection.problem}; is it running, and the invite still valid?" if connection.problem else silent
        )
