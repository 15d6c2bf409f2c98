"""`python -m benchmarks [NAME...] [--json FILE]`."""

import json
import os
import pkgutil
from pathlib import Path

import click

SPEED = (
    "secure_sum",
    "secure_sum_large",
    "stream",
    "naming",
    "mtf",
    "encoder",
    "fedkd",
    "footprint",
    "distill",
    "scale",
)
STUDIES = tuple(
    sorted(
        file.stem
        for file in Path(__file__).parent.glob("[!_]*.py")
        if file.stem not in SPEED and "\ndef run(" in file.read_text("utf-8")
    )
)
"""Every other module here that has a `run`. They are slower, and run only by name."""


@click.command(epilog=f"NAME is one of: {', '.join((*SPEED, *STUDIES))}.")
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice((*SPEED, *STUDIES)))
@click.option("--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Write the figures.")
def main(names: tuple[str, ...], json_file: Path | None) -> None:
    """Measure against a peer, on one thread. With no NAME, run those of speed and weight."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # Before numpy and torch load.
    from benchmarks.data import Unavailable

    results = {}
    for name in names or SPEED:
        try:
            results[name] = found = pkgutil.resolve_name(f"benchmarks.{name}:run")()
        except (Unavailable, ModuleNotFoundError) as reason:
            click.echo(f"{name}: not run: {reason}", err=True)
            continue
        shown = (f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in found.items())
        click.echo(f"{name}: {', '.join(shown)}")
        if json_file:
            json_file.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
    if len(results) < len(set(names or SPEED)):
        raise click.ClickException("some benchmarks could not run; they need every extra and the peers")


if __name__ == "__main__":
    main()
