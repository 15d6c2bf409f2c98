"""What a meter of watts brings to a fleet: its labels' summaries for `separator`, and its minutes for `fedtp`.

A waveform meter's examples are observations in its store. A meter of watts has none, so `service` gives its
`FleetClient` this source of examples instead.
"""

from collections.abc import Collection

import numpy as np

from edge_sdk.app.household import Household
from edge_sdk.core.arrays import Array
from edge_sdk.core.model import ModelHeader
from edge_sdk.fleet.examples import ExampleSource
from edge_sdk.methods import method_of
from edge_sdk.methods.base import Examples
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.fedtp.model import FedTPModel
from edge_sdk.methods.fedtp.series import examples_of
from edge_sdk.methods.fedtp.settings import Appliance, FedTPSettings
from edge_sdk.methods.separator.method import TypeVectors
from edge_sdk.methods.separator.network import DAY
from edge_sdk.methods.separator.summary import MEAN
from edge_sdk.methods.separator.types import OTHER, TYPES
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.records.events import PERSON
from edge_sdk.nilm.records.minutes import separable
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.names import name_key
from firmware_bridge.core.recorded import PowerSeries

_YEAR = 365 * DAY


class LoggedExamples(ExampleSource):
    """For `fedtp`, an appliance with no smart plug has its booked watts within a day of each label, and no others."""

    def __init__(self, household: Household) -> None:
        self._home, self._submeters = household, household.estimates.minutes.submeters

    def revision(self) -> int:
        """It changes with a person's labels, and with each new day of a smart plug."""
        labels = self._home.store.db.execute("SELECT count(*), total(id) FROM labels WHERE given_by = ?", PERSON)[0]
        return hash((*labels, (self._submeters.span() or (0, -DAY))[1] // DAY))

    def taught(self, header: ModelHeader) -> bool:
        return bool(self._submeters.keys() or self._home.history.labelled() or self._home.estimates.appliances().kinds)

    def available(self, header: ModelHeader) -> Collection[int]:
        method = method_of(header)
        if not isinstance(method, FedTPSettings):
            return [TYPES.index(kind) for kind in self._home.estimates.appliances().kinds.values() if kind != OTHER]
        names = [*self._submeters.keys(), *self._home.history.labelled()]
        return [at for at, output in enumerate(method.outputs) if self._named(output, names)]

    def examples(self, classifier: Classifier) -> Examples:
        if not isinstance(method := classifier.learner.method, FedTPSettings):
            return self._home.estimates.appliances().summaries()
        return self.for_settings(method)

    def for_settings(self, settings: FedTPSettings) -> Examples:
        """Return the last year's total, and each of a model's appliances."""
        home = self._home
        with home.store.db.transaction():
            first_s, last_s = home.span() or (0, 0)
            stop = int(last_s // 60) + 1
            start = max(int(first_s // 60), stop - _YEAR)
            plugs_w, labels = self._submeters.read(start, stop), home.estimates.appliances().labels
            watts = {}
            for output in settings.outputs:
                if name := self._named(output, plugs_w):
                    watts[output.name] = plugs_w[name]
                elif name := self._named(output, [label.appliance for label in labels]):
                    labelled = [label.start for label in labels if label.appliance == name]
                    watts[output.name] = self._near(name, labelled, start, stop)
            total_w = separable(home.estimates.minutes.read(start, stop))[:, MEAN]
        return examples_of(PowerSeries("", 60.0 * start, 60.0, total_w, watts), settings)

    def try_out(self, classifier: Classifier) -> None:
        learner = classifier.learner
        if isinstance(learner.method, TypeVectors):
            learner.method.checked_shift(learner)
            return
        model = FedTPModel.of(learner)
        if not np.isfinite(model.judge(np.zeros((1, model.settings.window), np.float32), {})).all():
            raise DataError("its answers are not finite")

    def _named(self, output: Appliance, names: Collection[str]) -> str:
        """Return which of the household's names a model's appliance has, if any."""
        keys = {*output.keys, *map(name_key, Aliases(self._home.store).of([output.name]))}
        return next((name for name in names if name_key(name) in keys), "")

    def _near(self, name: str, labelled: list[int], start: int, stop: int) -> Array:
        watts = np.full(stop - start, np.nan, np.float32)
        for minute in labelled:
            if (first := max(minute - DAY, start)) < (last := min(minute + DAY, stop)):
                _, booked_w = self._home.estimates.with_runs(first, last)
                watts[first - start : last - start] = booked_w.get(name, 0.0)
        return watts
