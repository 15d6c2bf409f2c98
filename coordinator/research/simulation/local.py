"""A whole fleet in one program, for trying meters' examples together."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from coordinator.config.settings import FleetSettings
from coordinator.config.toml_files import overlay
from coordinator.research.simulation.embedded import FAULTLESS
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.store.registry import STUDENT
from coordinator.training.catalogue import Catalogue
from edge_sdk.app.meter import Meter
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.names import spellings
from edge_sdk.core.profile import Profile
from edge_sdk.methods.classifier import Classifier
from firmware_bridge.core.errors import Refusal, SettingError


class LocalFleet:
    """A coordinator and meters that run the real protocol, secure sums included, with no broker between them.

    It works on copies of the meters' examples, so their models and their privacy budgets stay as they are.

    Args:
        meters: Three or more, with labelled examples.
        profile: The signature and encoder of all of them. By default, a new meter's.
        settings: As in a settings file of `fedcoord serve`, but with the meters' own names as the vocabulary, and
            exact sums, since a few homes learn nothing through noise. `{"privacy": {"exact": False}}` adds it.

    Raises:
        SettingError: A setting is not valid, or too few meters have examples.
    """

    def __init__(
        self, meters: Sequence[Meter], profile: Profile | None = None, settings: Mapping[str, Any] | None = None
    ) -> None:
        taught = [examples for meter in meters if (examples := meter.examples())]
        names = spellings(example.appliance for examples in taught for example in examples)
        usual = {
            "vocabulary": list(names.values()),
            "privacy": {"exact": True},
            "fleet": asdict(FAULTLESS) | {"start_meters": len(taught)},
        }
        chosen = FleetSettings.of(overlay(usual, dict(settings or {})))
        if len(taught) < (least := chosen.fleet.min_meters):
            raise SettingError(f"a secure sum needs {least} meters with labelled examples, and there are {len(taught)}")
        self._fleet = SimulatedFleet(chosen, partial(Catalogue, settings=chosen), MemoryLink())
        for examples in taught:
            self._member = self._fleet.add_taught(profile or Profile(), examples)

    def train(self) -> Classifier:
        """Run the method's rounds, and return the model that the meters then have.

        Raises:
            Refusal: No model came of the rounds, with the reason.
        """
        for _ in self._fleet.rounds():
            pass
        if (model := Classifier.installed(self._member.store)) is None:
            raise Refusal(f"the fleet has made no model: {self._member.node.waiting_for or 'it has too few examples'}")
        return model

    def distill(self) -> Classifier:
        """Return a student of what `train` has learnt. It needs the `[torch]` extra.

        Raises:
            Refusal: The fleet has no model yet.
        """
        with naming_extras():
            from coordinator.training.distill.student import distill

        store = self._fleet.store
        return Classifier(store.registry.model(distill(store, self._fleet.catalogue), STUDENT), store.blobs.get)
