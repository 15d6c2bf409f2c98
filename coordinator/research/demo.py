"""The demo: a data set's houses as meters that learn through a real broker, against each one alone."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any

from coordinator.config.settings import FleetSettings, Rules
from coordinator.methods import USUAL_METHODS, aggregator_for
from coordinator.methods.base import Fleet
from coordinator.research.demo_story import Story
from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.deal import Deal
from coordinator.research.experiment.naming import NamingStudy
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
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.io.mqtt import BrokerAddress
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.web.addresses import LOOPBACK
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

        def start(fleet: Fleet) -> Fleet:
            groups = {name: replace(group, prior=shipped_priors) for name, group in fleet.groups.items()}
            supply = mode(supply_of(example.observation) for example in corpus.examples)
            return replace(fleet, groups=groups, supply=supply)

        plan = self._plan(corpus, waveforms)
        study = NamingStudy(corpus, plan, start if story.from_shipped else None)
        study.prepare([], Runner())
        logging.getLogger("coordinator.rounds").setLevel(logging.ERROR)
        with ExitStack() as stack:
            if address is None:
                address = BrokerAddress(LOOPBACK, free_port())
                stack.enter_context(EmbeddedBroker(LOOPBACK, address.port))
            through = _Through(corpus, address, stack, story)
            outcomes = {entry.name: [[study.run(Trial(entry, 0), through.fleet)]] for entry in study.entries}
        return tabulate(study, outcomes), corpus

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


@dataclass(frozen=True)
class _Through:
    corpus: Corpus
    address: BrokerAddress
    stack: ExitStack
    story: Story

    def fleet(
        self, method: str, settings: Mapping[str, Any], deal: Deal, holders: Sequence[Holder], rules: Rules
    ) -> EmbeddedFleet:
        """Give each house a real meter's store of waveforms, from which it builds its own signatures."""
        examples, store = self.corpus.examples, FleetStore()
        rules = replace(
            rules,
            dropout=0.2,
            grace_s=_PATIENCE_S,
            stage_s=2 * _PATIENCE_S,
            heartbeat_s=_PATIENCE_S,
            start_meters=sum(bool(len(holder.examples)) for holder in holders),
        )
        chosen = FleetSettings(method, vocabulary=deal.fleet.vocabulary, fleet=rules, tables={method: {**settings}})
        partition = deal.partition
        rows = partition.public if aggregator_for(method, settings).needs_public else partition.training
        reference = Reference(
            [examples[row].observation for row in rows], [], True, next(iter(deal.fleet.groups.values())).prior
        )
        link = self.stack.enter_context(BrokerLink(self.address, store.fleet))
        simulated = SimulatedFleet(chosen, lambda _: Catalogue(store, chosen, reference), link, store)
        for holder in holders:
            own = MeterStore()
            for row in holder.examples.ids:
                own.examples.add(examples[row].observation, examples[row].appliance)
            simulated.add(deal.fleet.groups[holder.group].profile, own, StoredExamples(own))
        self.story.meters(method, deal, self.address.url)
        return _Narrated(method, simulated, self.story, deal)


class _Narrated(EmbeddedFleet):
    def __init__(self, method: str, simulated: SimulatedFleet, story: Story, deal: Deal) -> None:
        super().__init__(method, simulated)
        self._story, self._deal = story, deal

    def rounds(self) -> Iterator[int]:
        before = self._story.named(self.simulated, self._deal)
        for number in super().rounds():
            self._story.round(self.simulated, number)
            yield number
        self._story.outcome(self.simulated, self._deal, before)
