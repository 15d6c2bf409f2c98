"""How a meter is doing and, when its figures stay at zero, why: for `edge-sdk status`, `doctor` and the page.

It reads only the store, so it works from any process. A running meter keeps there what it reads and what is wrong with
that: see `service`, `sensing.sources` and `sensing.live_watts`.
"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from edge_sdk.app.household import Household
from edge_sdk.core.names import spellings
from edge_sdk.fleet.status import FleetStatus, fleet_status
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.web.addresses import site_url
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.records.events import History
from edge_sdk.nilm.records.latest import LatestReading
from edge_sdk.sensing.live_watts import feed_hints
from edge_sdk.sensing.sources import source_faults
from firmware_bridge.core.names import name_key

_LEAST_V = 50.0
_LEAST_W = 1.0
_RECENT = 10
_DERIVED = ("appliances_w", "remainder_w", "consumed_w")


def status(household: Household, *, running: bool) -> dict[str, Any]:
    """Return plain values, as `edge-sdk status --json` prints them.

    Args:
        household: The meter.
        running: Whether a process is metering. If not, `now` is None however fresh the last reading.
    """
    store, history, ledger = household.store, household.history, household.ledger
    latest, now_s, fleet = household.latest, household.now(), fleet_status(store)
    service = store.db.get("service", {})
    live = latest if running and is_current(household, latest) else None
    last = latest if latest.at_s else LatestReading.saved(store.db)
    examples = history.appliances()
    shared = spellings(fleet.vocabulary)
    models = {slot: entry[0] for slot in ("model", "student") if (entry := store.installed(slot))}
    booked = ledger.appliances()
    names = [*booked, *latest.appliances_w, *examples, *filter(None, Aliases(store).of(fleet.vocabulary))]
    if not running:
        hints = ["The meter is not running, so nothing is being measured. Start `edge-sdk run`."]
    elif service.get("idle"):
        hints = ["The replay has ended, so nothing is being measured. You can still name its events; Ctrl-C stops it."]
    else:
        hints = source_faults(store) or list(_reading_hints(live, service.get("power_only")))
        hints += feed_hints(store)
    hints += _naming_hints(history, fleet, bool(examples or models or booked), live)
    return {
        "running": running,
        "source": service.get("source", ""),
        "now": live and asdict(live) | {name: getattr(live, name) for name in _DERIVED},
        "last_reading": _aged(last, now_s) if last.at_s else None,
        "today": ledger.today(now_s).plain(),
        "lifetime": ledger.lifetime().plain(),
        "appliances": list(spellings(names).values()),
        "examples": examples,
        "private": [name for name in examples if name_key(name) not in shared],
        "fleet": {
            "joined": fleet.joined,
            "connected": fleet.connected,
            "summary": _summary(fleet, models),
            "waiting_for": fleet.waiting_for,
            "models": models,
            "privacy": fleet.privacy,
            "enrolment": fleet.enrolment,
        },
        "hints": hints,
    }


def is_current(household: Household, latest: LatestReading) -> bool:
    """Whether a reading still holds. A device's ends as soon as it or its broker is known to be away."""
    is_device = household.store.db.get("service", {}).get("power_only")
    return latest.fresh(household.now()) and not (is_device and source_faults(household.store))


def page_url(store: MeterStore) -> str:
    """Return the address of a running meter's page, with its token, or nothing if it has no page.

    The network address is looked up now, because a meter often starts before it has one.
    """
    if not (listening := store.db.get("service", {}).get("listening")):
        return ""
    host, port, token = listening
    return site_url(host, port) + (f"?token={token}" if token else "")


def _aged(last: LatestReading, now_s: float) -> dict[str, Any]:
    at_s = last.at_s - last.age_s
    return {"at_s": at_s, "age_s": max(now_s - at_s, 0.0), "power_w": last.power_w, "generation_w": last.generation_w}


def _summary(fleet: FleetStatus, models: dict[str, int]) -> str:
    if not fleet.joined:
        return "Working alone"
    versions = [f"{slot} {version}" for slot, version in models.items()] or ["no model yet"]
    return ", ".join(["Fleet connected" if fleet.connected else "Fleet out of reach", *versions])


def _reading_hints(live: LatestReading | None, watts_only: bool) -> Iterator[str]:
    if live is None and watts_only:
        yield "No readings are arriving. Check that the device and its broker are running, or run `edge-sdk doctor`."
    elif live is None:
        yield "No readings are arriving. Check that the device is plugged in, and the voltage reference too."
    elif watts_only:
        return
    elif live.voltage_v < _LEAST_V:
        yield f"The voltage reads {live.voltage_v:.0f} V. Check its reference, and run `edge-sdk calibrate`."
    elif abs(live.power_w) < _LEAST_W and not live.generation_w:
        yield "No power is flowing. If something is on, check that the clamp is closed round one wire only."


def _naming_hints(history: History, fleet: FleetStatus, taught: bool, live: LatestReading | None) -> Iterator[str]:
    recent = history.recent(_RECENT)
    if not taught:
        coming = f" The fleet has sent no model: {fleet.waiting_for}." if fleet.joined and fleet.waiting_for else ""
        yield f"The meter knows no appliance yet. Name an event, or run `edge-sdk teach kettle`.{coming}"
    elif live and not recent:
        yield "Nothing has switched yet. Switch an appliance on: it is counted from the moment the meter sees that."
    elif recent and not any(entry.appliance for entry in recent):
        yield (
            "Recent events are unlike anything known, so no appliance gets their energy. "
            "Tap one on the page to name it, or run `edge-sdk label`."
        )
