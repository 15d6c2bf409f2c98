"""`fedcoord distill`: one run of `coordinator.training.distill`. `fedcoord serve` starts this as a child process."""

import resource
import sys
from pathlib import Path

import click

from coordinator.cli.options import state_option


@click.command()
@state_option
@click.option("--only", type=click.Choice(["encoder", "student"]), help="By default both are trained.")
def distill(state: Path, only: str | None) -> None:
    """Train the default method's image encoder, and a small network that any meter can use from its first minute.

    It takes about 1 GB of memory, and minutes of CPU.
    """
    from coordinator.rounds.retraining import can_retrain, retrain
    from coordinator.store import open_fleet
    from coordinator.training.distill.student import distill as make_student
    from firmware_bridge.core.errors import Refusal

    with open_fleet(state) as store:
        if only == "encoder" and not can_retrain(store):
            raise Refusal("the method heads has learnt nothing to train its encoder on; `fedcoord status` says why")
        jobs = {"encoder": retrain, "student": make_student} if can_retrain(store) else {"student": make_student}
        published, failures = [], []
        for name in [only] if only else jobs:
            try:
                version = jobs[name](store)
            except Refusal as refusal:
                failures.append(str(refusal))
                continue
            if version.published:
                size = sum(ref.size for ref in (*version.models.values(), *version.files))
                published.append(f"Published {name} version {version.number}, {size / 1e3:.0f} kB: {version.note}.")
            else:
                failures.append(f"{name} version {version.number} is not published: {version.note}")
    for line in published:  # Only once the store is closed does a standby have them.
        click.echo(line)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    click.echo(f"Distillation took {usage.ru_utime + usage.ru_stime:.0f} s of CPU and {peak_mb:.0f} MB.", err=True)
    if failures:
        raise Refusal("; ".join(failures))
