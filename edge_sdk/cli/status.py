"""`edge-sdk status`: prints `app.status`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import tzinfo
from pathlib import Path
from typing import Any

import click

from edge_sdk.app import status as meter
from edge_sdk.app.household import open_household
from edge_sdk.cli.options import state_option
from edge_sdk.io.store.database import in_use
from edge_sdk.io.store.zone import clock_text

_CURRENT_S = 10.0


@click.command()
@state_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(state: Path, as_json: bool) -> None:
    """Show what is on, what the meter knows, and what it waits for."""
    with open_household(state) as household:
        running, zone = in_use(state), household.zone
        page = meter.page_url(household.store) if running else ""
        found = meter.status(household, running=running)
        found |= {"page": page, "alerts": [*map(asdict, household.alerts())]}
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    for title, text in _rows(found, zone):
        if text:
            click.echo(f"{title:<9} {text}")
    for hint in (*(alert["message"] for alert in found["alerts"]), *found["hints"]):
        click.echo(f"\n{hint}")


def _rows(found: Mapping[str, Any], zone: tzinfo) -> Iterator[tuple[str, str]]:
    yield "Meter", f"running on {found['source']}" if found["running"] else "stopped"
    yield "Page", found["page"]
    last = found["last_reading"]
    if now := found["now"]:
        age = f", read {last['age_s']:.0f} s ago" if last["age_s"] > _CURRENT_S else ""
        mains = f" at {now['voltage_v']:.0f} V, {now['mains_hz']:.1f} Hz" if now["voltage_v"] else ""
        yield "Now", f"{now['power_w']:.0f} W{mains}{age}"
        if now["generation_w"] is not None:
            yield "Solar", f"{now['generation_w']:.0f} W, with {now['consumed_w']:.0f} W used in the house"
        yield "On", ", ".join(f"{name} {watts:.0f} W" for name, watts in now["appliances_w"].items())
    elif last:
        yield "Last read", f"{last['power_w']:.0f} W at {clock_text(last['at_s'], zone, '%Y-%m-%d %H:%M')}"
    yield "Energy", f"{found['today']['total']:.3f} kWh today, {found['lifetime']['total']:.3f} kWh in all"
    yield "Examples", ", ".join(f"{name} {count}" for name, count in found["examples"].items()) or "none"
    yield "Fleet", found["fleet"]["summary"]
    yield "", found["fleet"]["waiting_for"]
    yield "Privacy", found["fleet"]["privacy"]
    yield "Enrolment", found["fleet"]["enrolment"]
    if found["fleet"]["joined"] and found["private"]:
        yield "Not sent", f"{', '.join(found['private'])} (not in the fleet's vocabulary)"
