"""`edge-sdk energy`: prints the ledger, or writes it as CSV.

It first books whatever labels have put out of date, so its figures never wait for a meter's background work.
"""

import json
from pathlib import Path
from typing import BinaryIO

import click

from edge_sdk.app.household import open_household
from edge_sdk.cli.options import state_option
from edge_sdk.core.names import ALWAYS_ON, CHARGED, EXPORTED, GENERATED, IMPORTED, REMAINDER, TOTAL
from edge_sdk.io.store.database import in_use
from edge_sdk.ledger.export import energy_csv
from edge_sdk.ledger.periods import PERIODS
from edge_sdk.ledger.usage import Usage


@click.command()
@state_option
@click.option("--csv", "table", type=click.File("wb", atomic=True), help="Write CSV to this file, or - to print it.")
@click.option(
    "--by", type=click.Choice(list(PERIODS)), help="A row for each of these.  [default for CSV and JSON: day]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def energy(state: Path, table: BinaryIO | None, by: str | None, as_json: bool) -> None:
    """Show or export the kWh of each appliance, and their cost if a tariff is set."""
    with open_household(state) as household:
        ledger = household.ledger
        household.estimates.catch_up(changed=not in_use(state))  # A running meter books its new minutes itself.
        with household.store.db.transaction():
            today, lifetime = ledger.today(household.now()), ledger.lifetime()
            periods = ledger.by_period(by or "day") if table is not None or as_json or by else {}
    if table is not None:
        table.write(energy_csv(by or "day", periods))
    if as_json:
        rows = {when: usage.plain() for when, usage in periods.items()}
        click.echo(json.dumps({"today": today.plain(), "lifetime": lifetime.plain(), "periods": rows}, indent=2))
    elif table is None and by:
        for when, usage in periods.items():
            parts = (*usage.appliances.items(), (REMAINDER, usage.remainder))
            cost = f" {usage.cost.total:8.2f}" if usage.cost else ""
            click.echo(f"{when} {usage.total:9.3f} kWh{cost}: {', '.join(f'{name} {kwh:.3f}' for name, kwh in parts)}")
    elif table is None:
        _show(today, lifetime)


def _show(today: Usage, lifetime: Usage) -> None:
    rows = [(name, today.appliances.get(name, 0.0), kwh) for name, kwh in lifetime.appliances.items()]
    rows += [(REMAINDER, today.remainder, lifetime.remainder)]
    if lifetime.always_on:
        rows += [(f"  of which {ALWAYS_ON}", today.always_on, lifetime.always_on)]
    rows += [(TOTAL, today.total, lifetime.total)]
    if lifetime.generated or lifetime.exported:
        flows = (IMPORTED, GENERATED, EXPORTED, CHARGED)
        rows += [(flow, getattr(today, flow), kwh) for flow in flows if (kwh := getattr(lifetime, flow))]
    width = max(len(name) for name, *_ in rows)
    click.echo(f"{'kWh':<{width}} {'today':>11} {'in all':>11}")
    for name, kwh_today, kwh in rows:
        click.echo(f"{name:<{width}} {kwh_today:11.4f} {kwh:11.4f}")
