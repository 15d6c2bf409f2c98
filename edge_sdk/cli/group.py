"""What both commands share: subcommands that load on demand, and refusals without tracebacks.

`edge-sdk` and `fedcoord` are each one `Commands`. The library raises a `Refusal` wherever it likes, and only here does
that become a message and an exit status.
"""

import logging
import pkgutil
import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

import click

from edge_sdk.core.extras import naming_extras
from firmware_bridge.core.errors import Refusal


class Commands(click.Group):
    """A group that imports only the subcommand which is run, and none for `--help`.

    Args:
        name: The program's.
        summary: What it is for.
        table: For each subcommand, where it is as `module:attribute`, and its line in `--help`.
        prepare: Is called before a subcommand is loaded.
    """

    def __init__(
        self, name: str, summary: str, table: Mapping[str, tuple[str, str]], prepare: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(name, help=summary, context_settings={"show_default": True, "max_content_width": 110})
        self._table, self._prepare = table, prepare
        click.version_option(package_name="edge-sdk")(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(self._table[cmd_name][0]) if cmd_name in self._table else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._table.items()])

    def invoke(self, ctx: click.Context) -> Any:
        self._prepare()
        logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
        for package in ("firmware_bridge", "edge_sdk", "coordinator"):
            logging.getLogger(package).setLevel(logging.INFO)
        try:
            with naming_extras():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when `head` closes the pipe.
        except (Refusal, OSError, sqlite3.Error) as error:
            raise click.ClickException(str(error)) from error
