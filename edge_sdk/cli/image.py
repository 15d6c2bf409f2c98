"""`edge-sdk image`: V-I or MTF images of a data set's appliances."""

import re
from pathlib import Path

import click

from edge_sdk.cli.options import file_options
from edge_sdk.features.signatures import IMAGE_KINDS, render_png
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets import Calendar, Selection, open_dataset


@click.command()
@click.argument("dataset")
@click.option("--kind", type=click.Choice(IMAGE_KINDS, case_sensitive=False), default="vi")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A .png file, or a folder.")
@file_options
def image(dataset: str, kind: str, out: Path, calendar: Calendar, selection: Selection) -> None:
    """Write an image for each switch-on or record into a folder, or the first one's into a .png file."""
    seen = [each for each in observe(open_dataset(dataset, calendar, selection)) if each.observation.has_waveform]
    if not seen:
        raise DataError(f"{dataset} has no waveform of a running appliance to draw")
    if out.suffix.lower() == ".png":
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(render_png(seen[0].observation, kind))
        rest = f"; give --out a folder for all {len(seen):,}" if len(seen) > 1 else ""
        click.echo(f"Wrote {out}, of {seen[0].recording}{rest}.")
        return
    out.mkdir(parents=True, exist_ok=True)
    for number, each in enumerate(seen, 1):
        words = re.findall(r"[^\W_]+", each.appliance or Path(each.recording).stem)
        name = f"{number:04}-{'-'.join(words).lower()[:60]}-{kind}.png"
        (out / name).write_bytes(render_png(each.observation, kind))
    click.echo(f"Wrote {len(seen):,} images into {out}.")
