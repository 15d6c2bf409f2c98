"""What only the running coordinator knows, written to the store for other processes to read."""

import math
import time
from collections.abc import Collection
from typing import Any

from coordinator.rounds.node import UPGRADE, CoordinatorNode
from coordinator.rounds.presence import Peer
from coordinator.store import FleetStore
from coordinator.store.migrations import PAGE_METERS
from coordinator.summing.secure_sum import DONE
from edge_sdk.core.privacy import YEARLY_EPSILON, cost_of
from edge_sdk.core.sums import PROTOCOL
from edge_sdk.io.mqtt import Connection
from edge_sdk.protocol.messages import LONGEST_LACK, Status

_PAGES_IN_TURN = 2
"""A page of meters is written when one of them changes. Times and traffic always do, so pages also take turns."""
_FROM_AN_EARLIER_RUN = {"online": False, "bytes_up": 0, "bytes_down": 0}
_NO_CONSENT = "sits out, as its home has not agreed to exact sums with `edge-sdk join --exact-sums`"


def note_live(store: FleetStore, node: CoordinatorNode, connection: Connection, now: float) -> None:
    """Write down the coordinator's state. At rest this costs the same for any size of fleet."""
    before, schedulers = store.db.get("live", {}), node.schedulers.values()
    changed: dict[int, list[Peer]] = {}
    for peer in node.presence.unnoted:
        changed.setdefault(peer.member.number // PAGE_METERS, []).append(peer)
    pages = max(before.get("pages", 0), max(changed, default=-1) + 1)
    turn = before.get("turn", 0)
    due = {(turn + step) % pages for step in range(_PAGES_IN_TURN)} if pages else set()

    def away(meter: bytes) -> bool:
        return (peer := node.sessions.peers.get(meter)) is None or not node.online(peer, now)

    live = {
        "at_s": time.time(),
        "since_s": node.started_s,
        "pages": pages,
        "turn": turn + _PAGES_IN_TURN,
        "problem": connection.problem,
        "suspects": [meter.hex() for scheduler in schedulers for meter in scheduler.suspects],
        "running": {
            running.key.number: "; ".join(
                f"{name}: {each.phase}, waiting for {len(each.stage.pending)}"
                for name, each in running.sums.items()
                if each.phase != DONE
            )
            for scheduler in schedulers
            for running in scheduler.rounds
        },
        "held_up": [why for scheduler in schedulers for each in scheduler.rounds if (why := each.held_up(away, now))],
        "faults": {scheduler.model.name: scheduler.fault for scheduler in schedulers if scheduler.fault},
        "waiting": {group: why for scheduler in schedulers for group, why in scheduler.waiting.items()},
        "stuck": {group: why for scheduler in schedulers for group, why in scheduler.stuck.items()},
        "too_small": {group: why for scheduler in schedulers for group, why in scheduler.too_small.items()},
        "short_of_holders": {group: names for each in schedulers for group, names in each.short_of_holders.items()},
        "exact": [scheduler.model.name for scheduler in schedulers if not scheduler.model.method.private],
        "bytes_up": node.sessions.traffic[0],
        "bytes_down": node.sessions.traffic[1],
        "refused": dict(node.rejections) | ({"unread": connection.dropped} if connection.dropped else {}),
    }
    with store.db.transaction():
        for page in due | changed.keys():
            _write_page(store, node, page, changed.get(page, ()), now)
        store.db.set("live", live)
    node.presence.unnoted.clear()


def noted_meters(store: FleetStore, live: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return what was last written of each meter that has ever been heard, by its id in hexadecimal."""
    meters: dict[str, dict[str, Any]] = {}
    for number in range(live.get("pages", 0)):
        page = store.db.get(f"live/{number}", {})
        stale = {} if page.get("since_s") == live.get("since_s", 0) else _FROM_AN_EARLIER_RUN
        meters |= {meter: known | stale for meter, known in page.get("meters", {}).items()}
    return meters


def _write_page(store: FleetStore, node: CoordinatorNode, number: int, changed: Collection[Peer], now: float) -> None:
    page = store.db.get(f"live/{number}", {})
    meters, peers = page.get("meters", {}), node.sessions.peers
    if page.get("since_s") != node.started_s:
        meters = {meter: known | _FROM_AN_EARLIER_RUN for meter, known in meters.items()}
    for peer in {*changed, *filter(None, (peers.get(bytes.fromhex(meter)) for meter in meters))}:
        if (status := peer.status) is not None:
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
    return min(max(0.0, status.budget) / cost_of(YEARLY_EPSILON), 1.0) if status.protocol >= PROTOCOL else None


def _problem(node: CoordinatorNode, group: str, status: Status) -> str:
    """Return why a meter cannot take part in its group's rounds, if the operator can help that."""
    if status.protocol < PROTOCOL:
        return UPGRADE
    standing = node.group_status(status.profile)[1]
    if not group:
        return node.refusal(status.profile)
    if standing.cost == math.inf and not status.exact_sums:
        return _NO_CONSENT
    return "".join(filter(str.isprintable, status.lacks[:LONGEST_LACK]))
