"""The state of a fleet as plain values, for `status`, `meters`, the page and the metrics."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from coordinator.service.broker.addresses import BrokerRecord
from coordinator.service.live import noted_meters
from coordinator.store import FleetStore
from coordinator.store.registry import SHIPPED_SCORES, Version
from coordinator.store.replication import FOLLOWING, LOG_PROBLEM
from coordinator.store.roster import LONGEST_NAME, Member
from edge_sdk.io.store.database import in_use
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

STATES = ("unserved", "suspect", "offline", "online", "invited", "expired", "revoked")
"""A meter's states, with those that need the operator first."""
SORTS = ("id", "name", "state", "group", "model", "ready", "seen_s", "bytes_up", "bytes_down")

_RECENT_ROUNDS = 50
_LEAST_OF_ID = 4  # Shorter words, such as a flat's number, occur in many ids by chance.
_STALE_S = 120.0  # Exporting an encoder can keep the coordinator from writing for a minute.
_COPIED = "a second meter has used its keys, as when an SD card is copied; each meter needs its own invite"
_REFUSED = "refused version {}, and keeps what it has; `edge-sdk status` on the meter says why"
_UNHEARD = {
    **dict.fromkeys(("group", "problem"), ""),
    **dict.fromkeys(("online", "ready", "copied"), False),
    **dict.fromkeys(("protocol", "seen_s", "model", "student", "refused", "budget_left"), None),
    **dict.fromkeys(("bytes_up", "bytes_down"), 0),
}


def problem(store: FleetStore) -> str:
    """Return why the fleet is not being served, or nothing."""
    live = store.db.get("live", {})
    if store.folder is None or not in_use(store.folder):
        return f"the coordinator is not running; start `{store.command('serve')}`"
    if waiting := store.db.get(LOG_PROBLEM) or store.db.get(FOLLOWING):
        return str(waiting)
    if time.time() - live.get("at_s", 0) > _STALE_S:
        return "the coordinator is starting, or has stalled; see its log"
    return str(live["problem"])


def role(store: FleetStore) -> str:
    """Return `single` in a fleet without a standby. With one: `active`, `standby` if it could take over, or `idle`."""
    if (state := store.replication.state) is None:
        return "single"
    if store.folder is None or not in_use(store.folder) or store.db.get(LOG_PROBLEM):
        return "idle"
    if store.db.get(FOLLOWING):
        return "standby"
    return "active" if state.writable else "idle"


def overview(store: FleetStore) -> dict[str, Any]:
    """Return what `fedcoord status --json` prints. docs/reference.md lists the keys."""
    live, trouble, settings = store.db.get("live", {}), problem(store), store.general_settings
    in_service = {version.number: version for version in store.registry.in_use()}
    noted, suspects = noted_meters(store, live), set(live.get("suspects", ()))
    meters = [_meter(member, noted, suspects, in_service, served=not trouble) for member in store.roster.members()]
    history, named = store.registry.history(), set(map(name_key, store.vocabulary))
    newest = {version.track: version for version in reversed(history)}
    online = [meter for meter in meters if meter["online"]]
    holding = Counter(meter[slot] for meter in online for slot in ("model", "student"))
    return {
        "fleet": store.fleet.hex(),
        "broker": BrokerRecord.load(store).url,
        "problem": trouble,
        "role": role(store),
        "simulate_command": f"{store.command('invite')} --count 5 | fedcoord simulate -",
        "invite_command": store.command("invite"),
        "vocabulary_command": store.command("vocabulary"),
        "vocabulary": store.vocabulary,
        "outside_vocabulary": [name for name in store.db.get("validation_types", ()) if name_key(name) not in named],
        "short_of_holders": {} if trouble else live.get("short_of_holders", {}),
        "held_back": [
            f"{version.track} {version.number} ({version.note}); `{store.command('rollback')} {version.number}` uses it"
            for version in newest.values()
            if not version.published
        ],
        "wanted_names": store.name_requests.wanted(store.vocabulary),
        "meters": meters,
        "meter_counts": dict.fromkeys(STATES, 0) | Counter(meter["state"] for meter in meters),
        "outage": "" if trouble else _outage(meters),
        "held_up": [] if trouble else live.get("held_up", []),
        "warnings": _warnings(online),
        "gains": _gains(store, in_service),
        "budget_left": _budget_left(meters),
        "exact_methods": live.get("exact", ()),
        "too_small": {} if trouble else live.get("too_small", {}),
        "waiting": {} if trouble else live.get("waiting", {}),
        "faults": {} if trouble else live.get("faults", {}),
        "stuck": {} if trouble else live.get("stuck", {}),
        "distillation": "" if trouble else store.db.get("distillation", ""),
        "rounds": [
            asdict(entry) | {"detail": entry.detail or live.get("running", {}).get(entry.number, "")}
            for entry in store.rounds.recent(_RECENT_ROUNDS)
        ],
        "round_counts": store.rounds.counts(),
        "validation": settings.validation or "simulated",
        "models": [
            {
                "version": version.number,
                "track": version.track,
                "at_s": version.at_s,
                "state": "in use" if version.number in in_service else "earlier" if version.published else "held back",
                "score": version.score,
                "home_score": version.home_score,
                "homes": version.homes,
                "meters": holding[version.number],
                "groups": sorted(version.models),
                "bytes": max((ref.size for ref in version.models.values()), default=0),
                "note": version.note,
            }
            for version in history
        ],
        "since_s": live.get("since_s"),
        "bytes_up": live.get("bytes_up", 0),
        "bytes_down": live.get("bytes_down", 0),
        "refused": live.get("refused", {}),
    }


def chosen(meters: Sequence[dict[str, Any]], find: str = "", sort: str = "") -> list[dict[str, Any]]:
    """Search and sort an overview's meters.

    Args:
        meters: In the order of their invites.
        find: Words that must all occur in a meter's name, state, group or problem, in any letter case. A word of four
            characters or more may occur in its id instead.
        sort: One of `SORTS`, after `-` for falling order. Empty keeps the order, but puts first the names that are
            nearest to `find`.

    Raises:
        SettingError: There is no such column.
    """
    words, sought, column = find.casefold().split(), _parts(find), sort.removeprefix("-")
    if column and column not in SORTS:
        raise SettingError(f"sort by one of {', '.join(SORTS)}, not {column!r}")

    def matches(meter: dict[str, Any]) -> bool:
        text = " ".join(meter[key] for key in ("name", "state", "group", "problem")).casefold()
        return all(word in text or (len(word) >= _LEAST_OF_ID and word in meter["id"]) for word in words)

    def distance(meter: dict[str, Any]) -> tuple[bool, bool]:
        own = _parts(meter["name"])
        return own != sought, not set(own).issuperset(sought)

    def key(meter: dict[str, Any]) -> Any:
        if column == "state":
            return STATES.index(meter[column])
        if column == "name":  # So that flat-2 comes before flat-10.
            return re.sub(r"\d+", lambda digits: digits[0].zfill(LONGEST_NAME), meter[column].casefold())
        return -1 if meter[column] is None else meter[column]

    found = sorted(filter(matches, meters), key=distance) if words else list(meters)
    return sorted(found, key=key, reverse=sort != column) if column else found


def _parts(name: str) -> list[str]:
    """Return a name's words and numbers, so that `Flat 7` and `flat-7` are alike."""
    return re.findall(r"\d+|[^\W\d_]+", name.casefold())


def _meter(
    member: Member, noted: Mapping[str, Any], suspects: set[str], in_service: Mapping[int, Version], *, served: bool
) -> dict[str, Any]:
    name, standing = member.id.hex(), member.standing
    meter: dict[str, Any] = {"id": name, "name": member.name, "standing": standing} | _UNHEARD | noted.get(name, {})
    online, suspect = served and standing == "enrolled" and meter["online"], served and name in suspects
    if not online:
        state = "offline" if standing == "enrolled" else standing
    else:
        state = "unserved" if meter["problem"] else "suspect" if suspect else "online"
    held = (meter["model"], meter["student"])
    refused = meter["refused"] if meter["refused"] in in_service and meter["refused"] not in held else None
    offered = max((number for number, version in in_service.items() if meter["group"] in version.models), default=None)
    troubles = (meter["problem"], meter["copied"] and _COPIED, refused and _REFUSED.format(refused))
    return meter | {
        "state": state,
        "online": online,
        "ready": online and meter["ready"],
        "suspect": suspect,
        "refused": refused,
        "fetching": offered if online and offered not in (*held, refused) else None,
        "problem": next(filter(None, troubles), "") if online else "",
    }


def _outage(meters: Sequence[dict[str, Any]]) -> str:
    enrolled = [meter["online"] for meter in meters if meter["standing"] == "enrolled"]
    if 2 * (offline := enrolled.count(False)) <= len(enrolled):
        return ""
    share = f"{offline} of {len(enrolled)} meters are offline" if any(enrolled) else f"no meter is online, of {offline}"
    return f"{share}; check their power and network, and that they can reach the broker"


def _gains(store: FleetStore, in_service: Mapping[int, Version]) -> dict[str, dict[str, float]]:
    shipped = store.db.get(SHIPPED_SCORES, {})
    return {
        version.track: {"score": version.score, "shipped": shipped[version.track]}
        for version in in_service.values()
        if version.score is not None and version.track in shipped
    }


def _budget_left(meters: Sequence[dict[str, Any]]) -> dict[str, float]:
    shares = [m["budget_left"] for m in meters if m["standing"] == "enrolled" and m["budget_left"] is not None]
    return {"median": median(shares), "least": min(shares)} if shares else {}


def _warnings(online: Sequence[dict[str, Any]]) -> list[str]:
    troubles = Counter(meter["problem"] for meter in online if meter["problem"])
    return [f"{count} meter{'s' * (count > 1)}: {trouble}" for trouble, count in troubles.most_common(3)]
