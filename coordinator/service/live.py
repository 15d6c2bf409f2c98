"""What only the running coordinator knows, written to the store for `overview` to read in any process.

The fact `live` holds the state of the whole, and the facts `live/N` each hold a page of meters. A page is written when
one of its meters changes, so a change shows within two seconds. Times and traffic always change, so for those the pages
take turns: at rest the cost is the same for any size of fleet, and with 100,000 meters they can be seven minutes old.
"""

import math
import time
from collections.abc import Collection
from typing import Any

from coordinator.rounds.node import UPGRADE, CoordinatorNode
from coordinator.rounds.presence import Peer
from coordinator.service.overview import read_page
from coordinator.store import FleetStore
from coordinator.store.migrations import PAGE_METERS
from coordinator.summing.secure_sum import DONE
from edge_sdk.core.privacy import YEARLY_EPSILON, cost_of
from edge_sdk.core.sums import PROTOCOL
from edge_sdk.io.mqtt import Connection
from edge_sdk.protocol.messages import LONGEST_LACK, Status

_PAGES_IN_TURN = 2
_NO_CONSENT = "sits out, as its home has not agreed to exact sums with `edge-sdk join --exact-sums`"


def note_live(store: FleetStore, node: CoordinatorNode, connection: Connection, now: float) -> None:
    """Write down the coordinator's state. `now` is on the node's clock."""
    before = store.db.get("live", {})
    changed: dict[int, list[Peer]] = {}
    for peer in node.presence.unnoted:
        changed.setdefault(peer.member.number // PAGE_METERS, []).append(peer)
    pages = max(before.get("pages", 0), max(changed, default=-1) + 1)
    turn = before.get("turn", 0)
    due = {(turn + step) % pages for step in range(min(_PAGES_IN_TURN, pages))}
    refused = dict(node.rejections)
    if connection.dropped:
        refused["unread"] = connection.dropped
    live = _training(node, now) | {
        "at_s": time.time(),
        "since_s": node.started_s,
        "pages": pages,
        "turn": turn + _PAGES_IN_TURN,
        "problem": connection.problem,
        "bytes_up": node.sessions.traffic[0],
        "bytes_down": node.sessions.traffic[1],
        "refused": refused,
    }
    with store.db.transaction():
        for page in due | changed.keys():
            _write_page(store, node, page, changed.get(page, ()), now)
        store.db.set("live", live)
    node.presence.unnoted.clear()


def _training(node: CoordinatorNode, now: float) -> dict[str, Any]:
    """Return how every method's training stands. Reasons go by group, but `faults` by method and `running` by round."""

    def away(meter: bytes) -> bool:
        peer = node.sessions.peers.get(meter)
        return peer is None or not node.online(peer, now)

    found: dict[str, Any] = {"suspects": [], "held_up": [], "exact": [], "running": {}, "faults": {}}
    found |= {"waiting": {}, "stuck": {}, "too_small": {}, "short_of_holders": {}}
    for method, scheduler in node.schedulers.items():
        found["suspects"] += [meter.hex() for meter in scheduler.suspects]
        found["waiting"] |= scheduler.waiting
        found["stuck"] |= scheduler.stuck
        found["too_small"] |= scheduler.too_small
        found["short_of_holders"] |= scheduler.short_of_holders
        if scheduler.fault:
            found["faults"][method] = scheduler.fault
        if not scheduler.model.method.private:
            found["exact"].append(method)
        for running in scheduler.rounds:
            open_sums = [each for each in running.sums.values() if each.phase != DONE]
            stages = (f"{s.request.name}: {s.phase}, waiting for {len(s.stage.pending)}" for s in open_sums)
            found["running"][running.key.number] = "; ".join(stages)
            if why := running.held_up(away, now):
                found["held_up"].append(why)
    return found


def _write_page(store: FleetStore, node: CoordinatorNode, number: int, changed: Collection[Peer], now: float) -> None:
    meters = read_page(store, number, node.started_s)
    listed = (node.sessions.peers.get(bytes.fromhex(meter)) for meter in meters)
    for peer in {*changed, *listed}:
        if peer is not None and (status := peer.status) is not None:
            meters[peer.member.id.hex()] = {
                "group": peer.group,
                "online": node.online(peer, now),
                "ready": status.ready,
                "protocol": status.protocol,
                "model": status.model,
                "student": status.student,
                "refused": peer.refused,
                "budget_left": _budget_left(status),
                "copied": status.copied,
                "problem": _problem(node, peer.group, status),
                "seen_s": round(peer.seen_s),
                "bytes_up": peer.traffic[0],
                "bytes_down": peer.traffic[1],
            }
    store.db.set(f"live/{number}", {"since_s": node.started_s, "meters": meters})


def _budget_left(status: Status) -> float | None:
    """Return it as a share of the default budget. A meter of the first release keeps none."""
    if status.protocol < PROTOCOL:
        return None
    return min(max(0.0, status.budget) / cost_of(YEARLY_EPSILON), 1.0)


def _problem(node: CoordinatorNode, group: str, status: Status) -> str:
    """Return why a meter cannot take part in its group's rounds, if the operator can help that."""
    if status.protocol < PROTOCOL:
        return UPGRADE
    _, group_status = node.group_status(status.profile)
    if not group:
        return node.refusal(status.profile)
    if group_status.cost == math.inf and not status.exact_sums:  # No budget covers an exact sum.
        return _NO_CONSENT
    return "".join(filter(str.isprintable, status.lacks[:LONGEST_LACK]))
