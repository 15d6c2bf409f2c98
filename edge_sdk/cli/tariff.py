"""`edge-sdk tariff`: shows and changes `ledger.tariffs`.

The ledger keeps kWh and prices them as it is read, so a change here reprices the past too.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import click

from edge_sdk.cli.options import state_option
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.zone import clock_text, house_zone, kept_zone
from edge_sdk.ledger.tariffs import EXPORT, IMPORT, Tariff, Tariffs, changed
from firmware_bridge.datasets import Calendar

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@state_option
@click.option("--price", "per_kwh", metavar="AMOUNT", help="Of one kWh, at the times that no rate covers.")
@click.option("--rate", "rates", nargs=2, multiple=True, metavar="WHEN AMOUNT", help="Such as 23:00-07:00 0.12.")
@click.option("--flat", is_flag=True, help="Drop the rates.")
@click.option("--standing", "standing_per_day", metavar="AMOUNT", help="The charge for each day.")
@click.option("--export", "export_per_kwh", metavar="AMOUNT", help="What one exported kWh earns.")
@click.option("--topic", metavar="TOPIC[,field=a.b]", help="Where the current price is published on the home broker.")
@click.option("--from", "since", metavar="YYYY-MM-DD", help="The tariff's first day.  [default: the newest tariff's]")
@click.option("--currency", help="A sign or a code, for all the tariffs.")
@click.option("--remove", is_flag=True, help="Drop the tariff that --from names.")
@click.option("--file", type=_FILE, help="A table of times and prices, which come before the tariff's.")
@click.option("--export-file", type=_FILE, help="The same for export.")
@click.option("--column", default="", metavar="NAME", help="The file's column of prices.")
@click.option("--dates", type=click.Choice(["day-first", "month-first"]), help="How the file means 01/02/2024.")
@click.option("--drop-prices", is_flag=True, help="Forget the prices that came from files and topics.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def tariff(
    state: Path,
    rates: tuple[tuple[str, str], ...],
    flat: bool,
    topic: str | None,
    since: str | None,
    currency: str | None,
    remove: bool,
    file: Path | None,
    export_file: Path | None,
    column: str,
    dates: Literal["day-first", "month-first"] | None,
    drop_prices: bool,
    as_json: bool,
    **amounts: str | None,
) -> None:
    """With no option, show the tariffs. What you leave out of a change stays as it was on that day.

    \b
    edge-sdk tariff --price 0.30 --rate 23:00-07:00 0.12 --standing 0.55 --currency €
    edge-sdk tariff --from 2025-04-01 --price 0.27
    edge-sdk tariff --file prices.csv
    """
    with MeterStore(state) as store, store.db.transaction():
        tariffs = Tariffs(store.db)
        since = max((each.since for each in tariffs.all()), default="") if since is None else since
        if remove:
            tariffs.remove(since)
        elif rates or flat or any(typed is not None for typed in (*amounts.values(), topic)):
            before = next((each for each in reversed(tariffs.all()) if each.since <= since), None)
            tariffs.put(changed(before, since, amounts, rates if rates or flat else None, topic))
        tariffs.set_currency(currency)
        if drop_prices:
            tariffs.drop_prices()
        for flow, path in ((IMPORT, file), (EXPORT, export_file)):
            if path:
                from firmware_bridge.datasets.readings.prices import read_prices

                starts_s, lengths_s, per_kwh = read_prices(path, Calendar(dates or "", kept_zone(store.db)), column)
                tariffs.add_prices(starts_s, lengths_s, per_kwh, flow)
                summary = f"{len(per_kwh):,} prices, {per_kwh.min():g} to {per_kwh.max():g} a kWh"
                click.echo(f"{path.name}: {summary}", err=True)
        listed, span, zone, currency = tariffs.all(), tariffs.arrived_span(), house_zone(store.db), tariffs.currency
    if as_json:
        click.echo(json.dumps({"currency": currency, "tariffs": [*map(asdict, listed)], "prices_s": span}, indent=2))
        return
    for each in listed:
        click.echo(_worded(each, currency))
    if span:
        first, last = (clock_text(at_s, zone, "%Y-%m-%d %H:%M") for at_s in span)
        click.echo(f"Prices from files and topics come first, from {first} to {last}.")
    elif not listed:
        click.echo("No tariff is set. Set one with `edge-sdk tariff --price 0.30`.")


def _worded(tariff: Tariff, currency: str) -> str:
    in_currency = f", in {currency}" if currency else ""
    lines = [f"From {tariff.since or 'the start'}{in_currency}:", f"{tariff.per_kwh:g} a kWh"]
    lines += [f"{rate.per_kwh:g} a kWh at {rate.when}" for rate in tariff.rates]
    if tariff.topic:
        lines.append(f"the price on {tariff.topic}, once one has come")
    if tariff.standing_per_day:
        lines.append(f"{tariff.standing_per_day:g} a day")
    if tariff.export_per_kwh:
        lines.append(f"{tariff.export_per_kwh:g} for each kWh exported")
    return "\n  ".join(lines)
