"""`edge-sdk states`: writes the report of `app.states_report`.

The series is booked in memory, and adds to no ledger. A state folder is opened only for its labels or its model.
"""

import logging
from pathlib import Path

import click
import numpy as np

from edge_sdk.app.household import open_household
from edge_sdk.app.states_report import OWN_GENERATION, Report
from edge_sdk.cli.options import file_options
from edge_sdk.core.arrays import Arrays
from edge_sdk.core.extras import MissingExtra, naming_extras
from edge_sdk.core.names import EXPORTED
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.fedtp.model import FedTPModel, read_model
from edge_sdk.methods.fedtp.series import chosen_house
from edge_sdk.methods.fedtp.settings import FedTPSettings
from edge_sdk.nilm.watts.appliances import Appliances
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import COARSEST_PERIOD_S, PowerSet
from firmware_bridge.datasets import Calendar, Selection, open_dataset

_log = logging.getLogger(__name__)


@click.command()
@click.argument("dataset")
@click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    help="A fedtp model's file, or a meter's state folder.  [default: the separator]",
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="states", help="A folder.")
@click.option("--house", default="", help="Which house, if the data set has several.")
@file_options
def states(dataset: str, model: Path | None, out: Path, house: str, calendar: Calendar, selection: Selection) -> None:
    """Write states.csv, energy.csv and plot.png for a power series."""
    chosen, personal = _model(model)
    opened = open_dataset(dataset, calendar, selection)
    if not isinstance(opened, PowerSet):
        raise DataError(f"{dataset} is not a series of time and watts; for waveforms use `edge-sdk run`")
    series = chosen_house(opened, house)
    for note in opened.notes:
        _log.info("%s", note)
    if isinstance(chosen, FedTPModel) and 2 * chosen.settings.period_s < series.period_s <= COARSEST_PERIOD_S:
        _log.warning(
            "the model was trained on readings every %g s, and these are %g s apart: expect errors",
            chosen.settings.period_s,
            series.period_s,
        )
    report = Report.of(series, chosen, personal)
    out.mkdir(parents=True, exist_ok=True)
    report.write_states(out / "states.csv")
    report.write_energy(out / "energy.csv")
    energy, days = report.energy(), np.count_nonzero(~np.isnan(report.total_w)) * report.period_s / 86_400
    click.echo(f"{'Estimated kWh' if report.appliances else 'kWh'} in {days:.1f} measured days of {series.house}:")
    for name, kwh in energy.items():
        if name != EXPORTED or kwh:
            at_least = " (at least)" if name == OWN_GENERATION and series.generation_w is None else ""
            click.echo(f"  {name:<20} {kwh:12.3f}{at_least}")
    try:
        with naming_extras():
            report.write_plot(out / "plot.png")
        click.echo(f"Wrote states.csv, energy.csv and plot.png into {out}.")
    except MissingExtra as missing:
        click.echo(f"Wrote states.csv and energy.csv into {out}. As for the plot, {missing}")


def _model(path: Path | None) -> tuple[FedTPModel | Appliances | None, Arrays]:
    """A state folder gives its fleet's `fedtp` model if it has one, and otherwise its labels."""
    if path is None:
        return None, {}
    if not path.is_dir():
        return read_model(path), {}
    with open_household(path) as household:
        classifier = Classifier.installed(household.store)
        if classifier is None or not isinstance(classifier.learner.method, FedTPSettings):
            return household.estimates.appliances(), {}
        model = FedTPModel.of(classifier.learner)
        _ = model.trunk  # It is read from the store, which is about to close.
        return model, household.store.personal(classifier.header)
