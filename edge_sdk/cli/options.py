"""Options that several meter commands take."""

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from firmware_bridge.datasets import Calendar, Selection

state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(click.get_app_dir("edge-sdk")),
    envvar="EDGE_SDK_STATE",
    show_envvar=True,
    help="The meter's state folder.",
)
broker_option = partial(click.option, metavar="URL", envvar="EDGE_SDK_HOME_BROKER", show_envvar=True)
"""Takes the option's names and its help."""


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--column`, `--unit`, `--dates` and `--timezone`, which reach `command` as `calendar` and `selection`."""

    @click.option("--column", multiple=True, metavar="NAME[,NAME...]", help="The series that add up to the total.")
    @click.option("--unit", metavar="W|kW|Wh|kWh", default="", help="Their unit, if the file does not say.")
    @click.option("--dates", type=click.Choice(["day-first", "month-first"]), help="How to read 01/02/2024.")
    @click.option("--timezone", default="", metavar="ZONE", help="The house's time zone, such as Europe/Berlin.")
    @wraps(command)
    def gathered(column: tuple[str, ...], unit: str, dates: Any, timezone: str, **others: Any) -> None:
        command(calendar=Calendar(dates or "", timezone), selection=Selection.typed(column, unit), **others)

    return gathered
