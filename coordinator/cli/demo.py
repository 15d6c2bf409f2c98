"""`fedcoord demo`: prints what `coordinator.research.demo` found, and writes its picture.

The table is an experiment's, as `fedcoord experiment` prints, but from one run in which the frames cross a real broker.
"""

import json
from pathlib import Path

import click

from coordinator.cli.options import OUTPUT, writable
from coordinator.cli.tables import echo_table


@click.command()
@click.argument("dataset", default="simulated")
@click.option("--method", default="", metavar="M[,M...]", help="[default: heads; ridge for a feature table]")
@click.option(
    "--signature", default="", metavar="S[,S...]", help="[default: blocks for heads; vi,mtf for fedkd; else harmonics]"
)
@click.option("--broker", metavar="URL", help="Use this broker rather than the embedded one.")
@click.option("--json", "json_file", type=OUTPUT, callback=writable, help="Write the results as JSON.")
@click.option("--picture", type=OUTPUT, default="fedcoord-demo.png", help="Where to write the picture.")
def demo(dataset: str, method: str, signature: str, broker: str | None, json_file: Path | None, picture: Path) -> None:
    """Make each house of DATASET a meter, train them together, and test on houses that took no part."""
    from coordinator.research.demo.picture import draw
    from coordinator.research.demo.run import Demo
    from coordinator.research.experiment.results import as_json

    table, corpus = Demo(dataset, _names(method), _names(signature), broker, click.echo).run()
    name = Path(dataset).resolve().name
    unseen = table.plan.split == "leave-house-out"
    tested = "houses that took no part" if unseen else "held-out recordings (too few houses to hold one out)"
    click.echo(f"\nOn {tested}:")
    rows = []
    for result in table.results:
        how = "together" if result.entry.mode == "federated" else "alone"
        scores = [f"{result.scores[score].mean:.3f}" for score in ("accuracy", "macro_f1")]
        megabytes = f"{result.bytes_per_meter / 1e6:.2f}" if result.bytes_per_meter else "-"
        rows.append((f"{how} ({result.entry.name})", *scores, megabytes))
    echo_table(("", "accuracy", "macro-F1", "MB a meter"), rows)
    for note in table.notes:
        click.echo(f"Note: {note}")
    if json_file:
        written = as_json(name, [table])
        written["tables"][0]["protocol"] = f"One run through a broker, scored on {tested}."
        json_file.write_text(json.dumps(written, indent=1) + "\n", "utf-8")
    try:
        draw(picture, name, table, corpus)
        click.echo(f"The picture is in {picture}.")
    except OSError as error:
        click.echo(f"No picture: {picture} cannot be written ({error.strerror}).", err=True)


def _names(listed: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, listed.lower().split(","))))
