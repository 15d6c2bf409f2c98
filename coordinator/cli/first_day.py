"""`fedcoord first-day`: makes the models that ship (`coordinator.training.shipped`), and scores them.

No fleet is involved. Meters use what these commands write once it replaces the files that ship in `edge_sdk`.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from coordinator.cli.tables import echo_table

_plaid_argument = click.argument("plaid")
_signature_option = click.option(
    "--signature",
    type=click.Choice(["blocks", "harmonics", "vi", "mtf"]),
    default="blocks",
    show_default=True,
    help="Meters use blocks. The others are for comparison, and an image alone needs PLAID's waveforms.",
)


@click.group("first-day")
def first_day() -> None:
    """The models with which a new meter names common appliances. PLAID is the path of that data set."""


@first_day.command()
@_plaid_argument
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="The folder to write to.")
@_signature_option
@click.option("--without-house", "houses", multiple=True, metavar="NAME", help="Leave a house out. Repeatable.")
@click.option("--without-appliance", "appliances", multiple=True, metavar="NAME", help="Leave a type out. Repeatable.")
def build(plaid: str, out: Path, signature: str, houses: tuple[str, ...], appliances: tuple[str, ...]) -> None:
    """Fit the model on PLAID and simulated appliances."""
    from coordinator.training.shipped import fitting
    from coordinator.training.shipped.material import Material

    classifier = fitting.build(Material.gather(plaid, signature).without(houses, appliances), out)
    click.echo(f"Wrote the model to {out}. It names {', '.join(classifier.vocabulary[:-1])}.")


@first_day.command()
@_plaid_argument
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The ONNX file to write.")
def encoder(plaid: str, out: Path) -> None:
    """Distil the built-in image encoder from ImageNet networks, on PLAID's waveforms and simulated appliances."""
    from coordinator.training.shipped.encoder import EncoderRecipe, train_encoder

    out.parent.mkdir(parents=True, exist_ok=True)
    click.echo("Training takes about three minutes.", err=True)
    out.write_bytes(train_encoder(plaid, EncoderRecipe()))
    click.echo(f"Wrote the encoder to {out}. If it replaces the one that ships, run `fedcoord first-day build` next.")


def _pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if malformed := [text for text in texts if not all(text.partition("="))]:
        raise click.BadParameter(f"write it as THEIRS=OURS, not {malformed[0]!r}")
    return dict(text.split("=", 1) for text in texts)


@first_day.command()
@_plaid_argument
@click.argument("tests", nargs=-1)
@_signature_option
@click.option("--folds", type=click.IntRange(2), help="Leave out this many groups of houses, not one house at a time.")
@click.option(
    "--same", multiple=True, metavar="THEIRS=OURS", callback=_pairs, help="Two names for one appliance. Repeatable."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the names shown for each appliance.")
def score(
    plaid: str, tests: tuple[str, ...], signature: str, folds: int | None, same: dict[str, str], as_json: bool
) -> None:
    """Score the model beside one fitted on PLAID alone: on the data sets TESTS, or else on PLAID's houses in turn."""
    from coordinator.research import shipped

    if tests and folds:
        raise click.UsageError("--folds divides PLAID's own houses, so it cannot go with TESTS")
    material = shipped.Material.gather(plaid, signature)
    if tests:
        scores = shipped.score_elsewhere(material, tests, same)
    else:
        with click.progressbar(material.real_houses, label="Leaving houses out", file=sys.stderr) as bar:
            scores = shipped.score_unseen_houses(material, folds, bar.update)
    if as_json:
        click.echo(json.dumps([*map(asdict, scores)], indent=2))
        return
    rows = [
        [s.data, s.model, s.events, *(f"{share:.3f}" for share in (s.right, s.wrong, s.nameable, s.likeliest_right))]
        for s in scores
    ]
    echo_table(["data", "model", "events", "right", "wrong", "nameable", "right if forced"], rows)


@first_day.command(short_help="Train the separator, which books a meter's watts.")
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="The folder to write to.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=25, show_default=True, help="How long.")
@click.option(
    "--start",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Weights to begin from.  [default: those that ship]",
)
@click.option("--afresh", is_flag=True, help="Begin from random weights. That needs a GPU.")
@click.option("--appliances", type=click.IntRange(10), help="How many to draw.  [default: 1,500, or 44,000 on a GPU]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def separator(
    data: tuple[Path, ...], out: Path, minutes: float, start: Path | None, afresh: bool, appliances: int, seed: int
) -> None:
    """Train the separator on houses that are made up from random appliances and from the real ones in DATA.

    DATA are power series with submeters, and .npz files of single appliances at ten seconds.
    """
    from coordinator.training.shipped.separator.training import train
    from edge_sdk.methods.separator.network import SHIPPED

    if start and afresh:
        raise click.UsageError("--start and --afresh each say where to begin; give one")
    train(data, None if afresh else start or SHIPPED, out, 60 * minutes, click.echo, appliances, seed)
