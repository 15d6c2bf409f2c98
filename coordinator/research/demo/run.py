"""The demo: a data set's houses as meters that learn through a real broker, against each one alone."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from statistics import mode
from typing import Any

from coordinator.config.settings import FleetSettings, Rules
from coordinator.research.demo.story import Story
from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.naming import NamingData, NamingStudy
from coordinator.research.experiment.plan import BASELINES, Plan
from coordinator.research.experiment.results import Table, tabulate
from coordinator.research.experiment.study import Runner, Trial
from coordinator.research.simulation.embedded import EmbeddedFleet, Holder
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import BrokerLink
from coordinator.service.broker.embedded import EmbeddedBroker, free_port
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from coordinator.training.reference import Reference
from edge_sdk.io.mqtt import BrokerAddress
from edge_sdk.io.web.addresses import LOOPBACK
from edge_sdk.methods import USUAL_METHODS, configured
from edge_sdk.methods.base import Fleet
from edge_sdk.methods.shipped import shipped_classifier, shipped_priors
from edge_sdk.methods.shipped.classifier import supply_of
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.recorded import FeatureTable, PowerSet
from firmware_bridge.datasets import open_dataset

_HELD_OUT_PARTS = 5
_LEAST_HOUSES = 3
_MOST_METERS, _RECORDINGS_A_METER = 6, 4
_PATIENCE_S = 120.0  # Long enough for a broker to restart, so that no meter is left out of a sum.


@dataclass(frozen=True)
class Demo:
    """What `fedcoord demo` was asked to do. An empty choice is made to suit the data."""

    dataset: str = "simulated"
    methods: tuple[str, ...] = ()
    signatures: tuple[str, ...] = ()
    broker: str | None = None
    say: Callable[[str], None] = lambda line: None

    def run(self) -> tuple[Table, Corpus]:
        """Return the results, and the examples that they came from."""
        address = BrokerAddress.parse(self.broker) if self.broker else None
        data = open_dataset(self.dataset)
        if isinstance(data, PowerSet):
            raise DataError(f"{self.dataset} holds power series; try `fedcoord experiment` on it")
        corpus, waveforms = Corpus.observe(data), not isinstance(data, FeatureTable)
        shipped = shipped_classifier()
        # The shipped model would flatter the fleet in the houses it was fitted on, and cannot read a table's columns.
        readable = all(shipped.accepts(example.observation) for example in corpus.examples)
        story = Story(corpus, readable and not shipped.provenance.fitted_houses(corpus.examples), self.say)
        story.capture(data.name)

        study = NamingStudy(corpus, self._plan(corpus, waveforms))
        study.prepare(Runner())
        logging.getLogger("coordinator.rounds").setLevel(logging.ERROR)
        trials, found = [Trial(entry, 0) for entry in study.entries], []
        with ExitStack() as stack:
            if address is None:
                address = BrokerAddress(LOOPBACK, free_port())
                stack.enter_context(EmbeddedBroker(LOOPBACK, address.port))
            for trial in trials:
                divided = study.data(trial)
                if story.from_shipped:
                    divided = replace(divided, fleet=_from_shipped(divided.fleet, corpus))
                connect = partial(_through_broker, address, stack, story, divided)
                found.append(study.run_on(divided, trial.entry, connect))
        return tabulate(study, trials, found), corpus

    def _plan(self, corpus: Corpus, waveforms: bool) -> Plan:
        methods = self.methods or (USUAL_METHODS["blocks"] if waveforms else "ridge",)
        if all(method in BASELINES for method in methods):
            raise SettingError("the demo needs a federated method, such as ridge or fedkd; it adds local itself")
        houses = len({example.house for example in corpus.examples} - {""})
        # The default method shows what a default meter does, and FedKD what its paper does.
        usual = {"heads": ("blocks",), "fedkd": ("vi", "mtf"), "fedmd": ("vi", "mtf")} if waveforms else {}
        plan = Plan(
            method=tuple(dict.fromkeys([*methods, "local"])),
            signature=self.signatures or usual.get(methods[0], ()),
            score="pooled",
            validation_share=0.0,
        )
        if houses >= _LEAST_HOUSES:
            return replace(plan, split="leave-house-out", folds=min(houses, _HELD_OUT_PARTS))
        meters = len({example.recording for example in corpus.examples}) // _RECORDINGS_A_METER
        return replace(plan, split="dirichlet", alpha=0.5, meters=min(max(meters, 2), _MOST_METERS))


def _from_shipped(fleet: Fleet, corpus: Corpus) -> Fleet:
    groups = {name: replace(group, prior=shipped_priors) for name, group in fleet.groups.items()}
    return replace(fleet, groups=groups, supply=mode(supply_of(example.observation) for example in corpus.examples))


def _through_broker(
    address: BrokerAddress,
    stack: ExitStack,
    story: Story,
    data: NamingData,
    method: str,
    settings: Mapping[str, Any],
    fleet: Fleet,
    holders: Sequence[Holder],
    rules: Rules,
) -> EmbeddedFleet:
    """Give each house a real meter's store of waveforms, from which it builds its own signatures."""
    examples, store = story.corpus.examples, FleetStore()
    meters = sum(bool(len(holder.examples)) for holder in holders)
    rules = replace(rules, grace_s=_PATIENCE_S, stage_s=2 * _PATIENCE_S, heartbeat_s=_PATIENCE_S)
    rules = replace(rules, dropout=0.2, start_meters=meters)
    chosen = FleetSettings(method, vocabulary=fleet.vocabulary, fleet=rules, tables={method: {**settings}})
    # With no public set, the training rows still scale a table's own columns.
    rows = data.partition.training if configured(method, settings).public_set == "unused" else data.partition.public
    reference = Reference(
        [examples[row].observation for row in rows], [], True, next(iter(fleet.groups.values())).prior
    )
    link = stack.enter_context(BrokerLink(address, store.fleet))
    simulated = SimulatedFleet(chosen, lambda _: Catalogue(store, chosen, reference), link, store)
    for holder in holders:
        simulated.add_taught(fleet.groups[holder.group].profile, [examples[row] for row in holder.examples.ids])
    story.meters(method, data, address.url)
    return _Narrated(method, simulated, story, data)


class _Narrated(EmbeddedFleet):
    def __init__(self, method: str, simulated: SimulatedFleet, story: Story, data: NamingData) -> None:
        super().__init__(method, simulated)
        self._story, self._data = story, data

    def rounds(self) -> Iterator[int]:
        before = self._story.named(self.simulated, self._data)
        for number in super().rounds():
            self._story.round(self.simulated, number)
            yield number
        self._story.outcome(self.simulated, self._data, before)
