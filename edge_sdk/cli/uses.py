"""`edge-sdk uses`: prints `ledger.uses`."""

import json
import math
from datetime import datetime
from pathlib import Path

import click

from edge_sdk.app.household import open_household
from edge_sdk.cli.options import state_option
from edge_sdk.io.store.database import in_use
from edge_sdk.ledger.uses import Use
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key


@click.command()
@click.argument("appliance", default="")
@state_option
@click.option("--days", type=click.IntRange(1), help="Only the newest so many days of readings.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def uses(appliance: str, state: Path, days: int | None, as_json: bool) -> None:
    """List each use of APPLIANCE, or of every appliance, oldest first."""
    with open_household(state) as household:
        household.estimates.catch_up(changed=not in_use(state))
        known, zone = household.ledger.appliances(), household.zone
        if appliance and name_key(appliance) not in map(name_key, known):
            raise SettingError(f"this meter has no appliance {appliance!r}; it knows {', '.join(known) or 'none'}")
        last_s = (household.span() or (0.0, 0.0))[1]
        found = list(household.uses(last_s - 86_400 * (days or math.inf), last_s, appliance))[::-1]
    starts = [datetime.fromtimestamp(use.start_s, zone) for use in found]
    if as_json:
        rows = [vars(use) | {"start": start.isoformat()} for use, start in zip(found, starts, strict=True)]
        click.echo(json.dumps(rows, indent=2))
    else:
        lines = "\n".join(map(_worded, found, starts))
        click.echo(lines or "No uses yet. They appear once the meter has found an appliance.")


def _worded(use: Use, start: datetime) -> str:
    cost = "" if use.cost is None else f" {use.cost:8.2f}"
    return f"{start:%a %Y-%m-%d %H:%M} {use.length_s / 60:5.0f} min {use.kwh:8.3f} kWh{cost}  {use.appliance}"
