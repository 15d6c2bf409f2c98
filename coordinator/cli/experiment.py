"""`fedcoord experiment`: the flags, and a line of progress. `coordinator.research.experiment` does the work.

A flag that is not a parameter by name is a field of an experiment's `Plan`, laid over the settings file. No state
folder is used: `--save-model` is the way from here to `fedcoord serve --model`.
"""

import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from coordinator.cli.options import OUTPUT, writable
from coordinator.research.experiment.plan import SPLITS

_QUIET_S = 10.0  # Between lines of progress in a log, where they cannot overwrite each other.


def _widths(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [click.FLOAT(part, option, context) for part in text.split(",")]


@click.command()
@click.argument("dataset")
@click.option("--method", metavar="M[,M...]", help="Methods, local, central or variants.  [default: ridge]")
@click.option(
    "--signature", metavar="S[,S...]", help="blocks, harmonics, vi, mtf, current or a plug-in.  [default: harmonics]"
)
@click.option("--encoder", metavar="NAME[,NAME...]", help="Encoders by name, or paths of ONNX files.")
@click.option("--width", metavar="W[,W...]", callback=_widths, help="The meters' shares of a sliced network.")
@click.option("--split", type=click.Choice(SPLITS, case_sensitive=False), help="How the data is divided.")
@click.option("--alpha", type=float, help="Of the Dirichlet split: less is more skewed.  [default: 0.1]")
@click.option("--test", metavar="DATASET", help="Score on this data set, whose houses take no part.")
@click.option("--meters", type=int, help="[default: one a house; else 5, or 3 for each group]")
@click.option("--folds", type=int, help="Hold houses out in this many groups.  [default: one by one]")
@click.option("--seeds", type=int, help="Repeat with this many seeds.  [default: 1]")
@click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A TOML file.")
@click.option("--table", "only", metavar="NAME", multiple=True, help="Run only this table of the file.")
@click.option("--set", "assignments", metavar="TABLE.NAME=VALUE", multiple=True, help="Set one value.")
@click.option("--json", "json_file", type=OUTPUT, callback=writable, help="Write the results as JSON.")
@click.option("--report", type=OUTPUT, callback=writable, help="Write one self-contained HTML page.")
@click.option("--save-model", type=OUTPUT, callback=writable, help="Train on all the data, and save the model.")
@click.option("--jobs", type=click.IntRange(1), help="Trials at a time.  [default: one for each core]")
@click.option("--cluster", metavar="ADDRESS", help="Run the trials on this Dask cluster, such as tcp://HOST:8786.")
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fedcoord",
    envvar="FEDCOORD_CACHE",
    show_envvar=True,
    help="Where finished trials are kept, so that a run resumes.",
)
@click.option("--no-cache", is_flag=True, help="Reuse nothing and keep nothing.")
def experiment(
    dataset: str,
    test: str | None,
    config: Path | None,
    only: tuple[str, ...],
    assignments: tuple[str, ...],
    json_file: Path | None,
    report: Path | None,
    save_model: Path | None,
    jobs: int | None,
    cluster: str | None,
    cache: Path,
    no_cache: bool,
    **flags: Any,
) -> None:
    """Compare methods on a data set, through the real protocol in memory."""
    # These need the [coordinator] extra, and `fedcoord --help` must work without it.
    from coordinator.research.experiment.jobs import cores
    from coordinator.research.experiment.plan_files import read_plans
    from coordinator.research.experiment.results import as_json
    from coordinator.research.experiment.run import final_model, run_experiment
    from coordinator.research.experiment.study import Runner
    from coordinator.research.experiment.text import as_text
    from coordinator.training.files import write

    plans = read_plans(config, {n: value for n, value in flags.items() if value is not None}, assignments, only)
    runner = Runner(jobs or cores(), None if no_cache else cache.expanduser(), _ProgressLine(), cluster or "")
    if save_model:
        if test or json_file or report:
            raise click.UsageError("--save-model tests nothing, so give --test, --json and --report in another run")
        saved = final_model(dataset, plans[0], runner)
        write(saved, save_model)
        click.echo(f"Wrote {save_model}: {saved.model.header.method} on {saved.model.header.group}.")
        return
    name, tables = Path(dataset).resolve().name, []
    for table in run_experiment(dataset, plans, test, runner):
        tables.append(table)
        if json_file:
            json_file.write_text(json.dumps(as_json(name, tables), indent=1) + "\n", "utf-8")
        if report:
            from coordinator.research.experiment.report import as_html  # matplotlib is slow to load.

            report.write_text(as_html(name, tables), "utf-8")
        click.echo(as_text(table) + "\n")


class _ProgressLine:
    """A line on standard error, with the time left at the pace so far."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._shown_s = 0.0

    def __call__(self, label: str, done: int, total: int) -> None:
        now_s = time.monotonic()
        self._start = self._start or (now_s, done)
        start_s, start_done = self._start
        line = f"{label}: {done} of {total}"
        if start_done < done < total:
            line += f", {timedelta(seconds=round((now_s - start_s) * (total - done) / (done - start_done)))} left"
        if sys.stderr.isatty():
            click.echo(f"\r{line}\x1b[K", err=True, nl=done == total)
        elif done in (start_done, total) or now_s - self._shown_s > _QUIET_S:
            click.echo(line, err=True)
            self._shown_s = now_s
        if done == total:
            self._start = None
