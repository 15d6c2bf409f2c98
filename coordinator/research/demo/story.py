"""What the demo says at each step, from what its fleet has just done."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.naming import NamingData
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.summing.sizing import graph_for
from edge_sdk.methods.fedkd import SOFT_LABELS
from edge_sdk.methods.heads import Heads
from edge_sdk.nilm.naming.recogniser import Recogniser
from firmware_bridge.core.names import name_key

_MOST_TESTED = 150  # Held-out examples that each meter is asked to name.


@dataclass(frozen=True)
class Story:
    """Each method prints one or more numbered steps."""

    corpus: Corpus
    from_shipped: bool
    """Whether meters begin with the model that ships."""
    say: Callable[[str], None]

    def capture(self, name: str) -> None:
        """Tell what was read."""
        examples = self.corpus.examples
        types = len({example.appliance for example in examples})
        self.say(f"1. Capture: {len(examples)} labelled examples of {types} appliances, from {name}.")

    def meters(self, method: str, data: NamingData, url: str) -> None:
        """Tell what each meter makes of its examples, and what it will send."""
        groups, classes = data.fleet.groups, len(data.fleet.vocabulary)
        kinds = ", ".join(
            f"{count} × {group}" for group, count in Counter(holder.group for holder in data.holders).items()
        )
        sizes = " or ".join(str(np.prod(group.shape)) for group in groups.values())
        pictured = any(group.profile.signature in ("blocks", "vi", "mtf") for group in groups.values())
        step = "Image: each meter draws its examples, and a frozen encoder gives" if pictured else "Signature:"
        self.say(f"2. {step} {sizes} features ({kinds}).")
        start = "the one that ships" if self.from_shipped else "nothing"
        self.say(
            f"3. Head: each trains a model for {classes} appliances by the method {method}, starting from {start}."
        )
        if data.fleet.public_size:
            self.say(
                f"4. Soft labels: the fleet shares {data.fleet.public_size} public examples, without their labels."
            )
        else:
            self.say(f"4. Soft labels: {method} has none.")
        self.say(f"5. Secret shares: only masked vectors and encrypted shares cross {url}.")
        self.say("   These made-up homes agree to exact sums. A served fleet adds noise, and needs more homes.")

    def round(self, fleet: SimulatedFleet, number: int) -> None:
        """Tell of a round that has ended."""
        [entry] = fleet.store.rounds.recent(1, number)
        graph, sent_mb = graph_for(entry.called, fleet.settings.fleet), sum(fleet.node.sessions.traffic) / 1e6
        shares = f"{graph.threshold} of {graph.holders} shares open a mask"
        self.say(f"   round {number:<2} {entry.counted} meters, {shares}, {sent_mb:4.1f} MB so far: {entry.detail}")

    def outcome(self, fleet: SimulatedFleet, data: NamingData, before: list[str]) -> None:
        """Tell what the coordinator made of the sums, and what that did for each meter."""
        (scheduler,) = fleet.node.schedulers.values()
        model, rounds = scheduler.model, fleet.store.rounds.recent(1)
        if isinstance(model.method, Heads) and SOFT_LABELS in rounds[0].detail:
            rows = data.fleet.public_size
            self.say(f"6. Distillation: the heads and the soft labels were pooled on {rows} examples, into each head.")
        else:
            self.say(f"6. Distillation: {model.name} has turned the sums into its model.")
        self.say("7. The model on every meter. Of held-out examples, each names this share rightly (and wrongly):")
        meters = zip(fleet.meters.values(), before, self.named(fleet, data), strict=True)
        for number, (meter, old, new) in enumerate(meters, 1):
            installed = meter.store.installed("model")
            version = f"version {installed[0]}" if installed else "no model"
            self.say(f"   meter {number:<2} before {old}, with {version} {new}")

    def named(self, fleet: SimulatedFleet, data: NamingData) -> list[str]:
        """Return the shares of held-out examples that each meter names rightly and wrongly, as it now stands."""
        rows = data.partition.test
        tested = [self.corpus.examples[row] for row in rows[:: len(rows) // _MOST_TESTED + 1]]
        truths, shares = np.array([name_key(example.appliance) for example in tested]), []
        for meter in fleet.meters.values():
            recogniser = Recogniser(meter.store, shipped=self.from_shipped)
            names = np.array([name_key(recogniser.name(example.observation).appliance) for example in tested])
            right, wrong = np.mean(names == truths), np.mean((names != truths) & (names != ""))
            shares.append(f"{right:.2f} ({wrong:.2f})")
        return shares
