"""The state of a fleet as plain values, for `status`, `meters`, the page and the metrics.

All of it comes from the store, so it works in any process, whether or not the coordinator runs. It imports neither the
state machine nor the methods, which keeps `fedcoord status` quick. The keys are public: docs/reference.md lists them.
"""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from coordinator.store import FleetStore
from coordinator.store.registry import SHIPPED_SCORES, Version
from coordinator.store.replication import FOLLOWING, LOG_PROBLEM
from coordinator.store.roster import LONGEST_NAME, Member
from edge_sdk.io.store.database import in_use as folder_in_use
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
_FROM_AN_EARLIER_RUN = {"online": False, "bytes_up": 0, "bytes_down": 0}
_UNHEARD = {
    **dict.fromkeys(("group", "problem"), ""),
    **dict.fromkeys(("online", "ready", "copied"), False),
    **dict.fromkeys(("protocol", "seen_s", "model", "student", "refused", "budget_left"), None),
    **dict.fromkeys(("bytes_up", "bytes_down"), 0),
}


def problem(store: FleetStore) -> str:
    """Return why the fleet is not being served, or nothing."""
    live = store.db.get("live", {})
    if store.folder is None or not folder_in_use(store.folder):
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
    if store.folder is None or not folder_in_use(store.folder) or store.db.get(LOG_PROBLEM):
        return "idle"
    if store.db.get(FOLLOWING):
        return "standby"
    return "active" if state.writable else "idle"


def overview(store: FleetStore) -> dict[str, Any]:
    """Return what `fedcoord status --json` prints."""
    live, trouble = store.db.get("live", {}), problem(store)
    serving = {} if trouble else live  # What a coordinator that has stopped was waiting for is of no interest.
    in_use = {version.number: version for version in store.registry.in_use()}
    noted: dict[str, dict[str, Any]] = {}
    for number in range(live.get("pages", 0)):
        noted |= read_page(store, number, live.get("since_s", 0))
    suspects = set(serving.get("suspects", ()))
    meters = [_meter(member, noted, suspects, in_use, served=not trouble) for member in store.roster.members()]
    online = [meter for meter in meters if meter["online"]]
    history, named = store.registry.history(), set(map(name_key, store.vocabulary))
    rounds = [asdict(entry) for entry in store.rounds.recent(_RECENT_ROUNDS)]
    for entry in rounds:
        entry["detail"] = entry["detail"] or live.get("running", {}).get(entry["number"], "")
    return {
        "fleet": store.fleet.hex(),
        "broker": store.db.get("broker", {}).get("url", ""),
        "problem": trouble,
        "role": role(store),
        "simulate_command": f"{store.command('invite')} --count 5 | fedcoord simulate -",
        "invite_command": store.command("invite"),
        "vocabulary_command": store.command("vocabulary"),
        "vocabulary": store.vocabulary,
        "outside_vocabulary": [name for name in store.db.get("validation_types", ()) if name_key(name) not in named],
        "held_back": _held_back(store, history),
        "wanted_names": store.name_requests.wanted(store.vocabulary),
        "meters": meters,
        "meter_counts": dict.fromkeys(STATES, 0) | Counter(meter["state"] for meter in meters),
        "outage": "" if trouble else _outage(meters),
        "held_up": serving.get("held_up", []),
        "warnings": _warnings(online),
        "gains": _gains(store, in_use),
        "budget_left": _budget_left(meters),
        "exact_methods": live.get("exact", ()),
        **{key: serving.get(key, {}) for key in ("short_of_holders", "too_small", "waiting", "faults", "stuck")},
        "distillation": "" if trouble else store.db.get("distillation", ""),
        "rounds": rounds,
        "round_counts": store.rounds.counts(),
        "validation": store.db.get("settings", {}).get("validation") or "simulated",
        "models": _models(history, in_use, online),
        "since_s": live.get("since_s"),
        "bytes_up": live.get("bytes_up", 0),
        "bytes_down": live.get("bytes_down", 0),
        "refused": live.get("refused", {}),
    }


def read_page(store: FleetStore, number: int, since_s: float) -> dict[str, dict[str, Any]]:
    """Return what `live` last wrote of a page's meters, by id, as it counts for the run that began at `since_s`."""
    page = store.db.get(f"live/{number}", {})
    stale = {} if page.get("since_s") == since_s else _FROM_AN_EARLIER_RUN
    return {meter: known | stale for meter, known in page.get("meters", {}).items()}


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
        """The very name comes first, and then those that have all its words and numbers whole."""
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
    member: Member, noted: Mapping[str, Any], suspects: set[str], in_use: Mapping[int, Version], *, served: bool
) -> dict[str, Any]:
    meter: dict[str, Any] = {"id": member.id.hex(), "name": member.name, "standing": member.status}
    meter |= _UNHEARD | noted.get(meter["id"], {})
    meter["suspect"] = meter["id"] in suspects
    held = (meter["model"], meter["student"])
    if meter["refused"] not in in_use or meter["refused"] in held:
        meter["refused"] = None
    if not (served and meter["standing"] == "enrolled" and meter["online"]):
        state = "offline" if meter["standing"] == "enrolled" else meter["standing"]
        return meter | {"state": state, "online": False, "ready": False, "fetching": None, "problem": ""}

    meter["state"] = "suspect" if meter["suspect"] else "online"
    if meter["problem"]:
        meter["state"] = "unserved"
    elif meter["copied"]:
        meter["problem"] = _COPIED
    elif meter["refused"]:
        meter["problem"] = _REFUSED.format(meter["refused"])
    offered = max((number for number, version in in_use.items() if meter["group"] in version.models), default=None)
    meter["fetching"] = None if offered in (*held, meter["refused"]) else offered
    return meter


def _models(
    history: Sequence[Version], in_use: Mapping[int, Version], online: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    holders = Counter(meter["model"] for meter in online) + Counter(meter["student"] for meter in online)
    models = []
    for version in history:
        out_of_use = "earlier" if version.published else "held back"
        models.append(
            {
                "version": version.number,
                "state": "in use" if version.number in in_use else out_of_use,
                **{key: getattr(version, key) for key in ("track", "at_s", "score", "home_score", "homes", "note")},
                "meters": holders[version.number],
                "groups": sorted(version.models),
                "bytes": max((ref.size for ref in version.models.values()), default=0),
            }
        )
    return models


def _held_back(store: FleetStore, history: Sequence[Version]) -> list[str]:
    """Return a line for each method whose newest version is not in use."""
    newest = {version.track: version for version in reversed(history)}
    unused, rollback = [each for each in newest.values() if not each.published], store.command("rollback")
    return [f"{each.track} {each.number} ({each.note}); `{rollback} {each.number}` uses it" for each in unused]


def _outage(meters: Sequence[dict[str, Any]]) -> str:
    """Return a notice if over half of the enrolled meters are offline."""
    enrolled = [meter["online"] for meter in meters if meter["standing"] == "enrolled"]
    offline = enrolled.count(False)
    if offline <= len(enrolled) / 2:
        return ""
    share = f"{offline} of {len(enrolled)} meters are offline" if any(enrolled) else f"no meter is online, of {offline}"
    return f"{share}; check their power and network, and that they can reach the broker"


def _gains(store: FleetStore, in_use: Mapping[int, Version]) -> dict[str, dict[str, float]]:
    shipped = store.db.get(SHIPPED_SCORES, {})
    return {
        version.track: {"score": version.score, "shipped": shipped[version.track]}
        for version in in_use.values()
        if version.score is not None and version.track in shipped
    }


def _budget_left(meters: Sequence[dict[str, Any]]) -> dict[str, float]:
    shares = [m["budget_left"] for m in meters if m["standing"] == "enrolled" and m["budget_left"] is not None]
    return {"median": median(shares), "least": min(shares)} if shares else {}


def _warnings(online: Sequence[dict[str, Any]]) -> list[str]:
    troubles = Counter(meter["problem"] for meter in online if meter["problem"])
    return [f"{count} meter{'s' * (count > 1)}: {trouble}" for trouble, count in troubles.most_common(3)]
