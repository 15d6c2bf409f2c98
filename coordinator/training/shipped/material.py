"""The examples that the shipped model is fitted on, and what each weighs on each supply.

    Kind        What it is                                      At 120 V   At 230 V
    recorded    PLAID's table as it is                          1          0
    remeasured  the same, as another meter might measure it     0.3        0
    travelled   the same again, as if built for 230 V           0          0.25
    simulated   houses of `simulated`, on either supply         0.02       0.05

A weight is that of one house's examples of one appliance, so an appliance that was switched often counts no more.
PLAID's table has no waveforms and no runs, so the heads of the images and of the run are fitted on simulation alone.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from coordinator.config.encoders import EncoderSettings
from coordinator.training.encoders import provision
from coordinator.training.shipped.measuring import measured, narrowed, remeasured
from coordinator.training.shipped.simulated import NAMED, simulated_house, simulated_run
from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Labelled, Observation
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.quantities import STANDARD_COLUMNS, has_standard_columns
from edge_sdk.features.signatures import harmonics
from edge_sdk.methods.shipped import OTHER, SUPPLIES
from edge_sdk.methods.shipped.provenance import Provenance
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.names import name_key
from firmware_bridge.datasets import open_dataset

RECORDED, REMEASURED, TRAVELLED, SIMULATED_120, SIMULATED_230 = range(5)
"""The kinds of example: PLAID as it is, as another meter might measure it, the same at 230 V, and simulated."""

# By supply, then kind: the weight of one house's examples of one appliance. None was measured at 230 V, so a fleet
# there soon outweighs them.
_WEIGHTS = {120: (1.0, 0.3, 0.0, 0.02, 0.0), 230: (0.0, 0.0, 0.25, 0.0, 0.05)}
_SOURCES = (
    "PLAID (Gao et al. 2014, Medico et al. 2018), CC BY 4.0; its quantities as reduced in zhz-yan/TRFNILM",
    "simulated appliances",
)
_COPIES = 3  # Of each recorded example, for each supply.
_WITH_RUN = 0.3  # The share of simulated examples that have the block `run`.
_SIMULATED = {SIMULATED_120: (40, 100, 130), SIMULATED_230: (120, 200, 250)}  # Houses, and their least and most volts.
_SEED = 7_000_003  # As with the reference sets, no simulated house or experiment draws from it.
_NAMES = {name_key(name): name for name in NAMED}

# Which of PLAID's loads stand for their type at 230 V: the main load of each, by its volt-amperes. The rest are left
# out there: a fridge's lamp, a hairdryer's cold setting, a laptop that is already charged, and North America's washing
# machines and window air conditioners, which have few relatives elsewhere.
_TRAVELS_VA = {
    "Compact Fluorescent Lamp": (10, 80),
    "Fan": (15, 200),
    "Fridge": (80, 450),
    "Hairdryer": (400, 2500),
    "Heater": (400, 3000),
    "Incandescent Light Bulb": (20, 200),
    "Laptop": (50, 250),
    "Microwave": (600, 2500),
    "Vacuum": (400, 2500),
}


@dataclass(frozen=True)
class Material:
    """Examples under one feature map. Every array has one row an example."""

    features: FeatureSpec
    examples: Array
    """Of `Labelled`."""
    x: Array
    """Under `features`."""
    kinds: Array
    shares: Array
    """An example's part of its house's examples of its appliance."""

    @classmethod
    def gather(cls, plaid: str | Path, signature: str = "blocks") -> "Material":
        """Read PLAID, vary it, and add the simulated houses. The result is the same every time.

        Args:
            plaid: PLAID's feature table or, for an image, its waveforms.
            signature: `blocks`, `vi` or `mtf`, under the built-in encoder, or `harmonics`, under the kernel.

        Raises:
            DataError: The data cannot be read, lacks what the signature needs, or names none of the model's types.
        """
        features = _spec(signature)
        mapping = feature_map(features, None)
        recorded = [
            replace(example, appliance=_NAMES.get(name_key(example.appliance), OTHER))
            for example in observe(open_dataset(plaid))
            if example.appliance
        ]
        if not all(has_standard_columns(each.observation) and mapping.accepts(each.observation) for each in recorded):
            raise DataError(f"{plaid} lacks what the signature {signature} needs; give PLAID's table or its waveforms")
        if all(example.appliance == OTHER for example in recorded):
            raise DataError(f"{plaid} has none of PLAID's appliances; give PLAID's table or its waveforms")
        readable = [each for each in (*_varied(recorded), *_simulated()) if mapping.accepts(each[0].observation)]
        examples, kinds, shares = map(np.array, zip(*readable, strict=True))
        seen = [example.observation for example in examples]
        return cls(features, examples, mapping(seen), kinds, shares)

    def under(self, signature: str) -> "Material":
        """Return the same examples under another signature, which must be able to read them all."""
        if signature == self.features.signature:
            return self
        features = _spec(signature)
        return replace(self, features=features, x=feature_map(features, None)([e.observation for e in self.examples]))

    @property
    def houses(self) -> Array:
        """Each example's house."""
        return np.array([example.house for example in self.examples])

    @property
    def real_houses(self) -> list[str]:
        """The names of the houses that are not simulated."""
        return sorted(set(self.houses[self.kinds == RECORDED].tolist()))

    @property
    def appliances(self) -> Array:
        """Each example's appliance."""
        return np.array([example.appliance for example in self.examples])

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The appliances in alphabetical order, then `OTHER`."""
        return (*sorted(set(self.appliances.tolist()) - {OTHER}), OTHER)

    @property
    def provenance(self) -> Provenance:
        """The record of its real examples. If there is none, this raises `DataError`."""
        if not len(recorded := self.examples[self.kinds == RECORDED]):
            raise DataError("every house of PLAID is left out; keep some to fit on")
        return Provenance.of(_SOURCES, recorded)

    def weights(self, supply: int) -> Array:
        """Return each example's weight in the head of one of `SUPPLIES`."""
        return np.asarray(self.shares * np.array(_WEIGHTS[supply])[self.kinds])

    def take(self, rows: Array) -> "Material":
        """Return the examples that a mask picks."""
        arrays = (self.examples, self.x, self.kinds, self.shares)
        return Material(self.features, *(array[rows] for array in arrays))

    def without(self, houses: Collection[str] = (), appliances: Collection[str] = ()) -> "Material":
        """Return the material with no trace of some houses, or of some types, whether real or simulated.

        Raises:
            SettingError: A house or type is not in the material, so that a misspelling cannot leave it in.
        """
        kept = np.ones(len(self.x), bool)
        for what, present, unwanted in (("house", self.houses, houses), ("appliance", self.appliances, appliances)):
            keys = [name_key(name) for name in present.tolist()]
            if absent := [name for name in unwanted if name_key(name) not in keys]:
                raise SettingError(f"there is no {what} {absent[0]!r} to leave out")
            kept &= ~np.isin(keys, [name_key(name) for name in unwanted])
        return self.take(kept)


def _spec(signature: str) -> FeatureSpec:
    return provision(signature, "kernel" if signature == "harmonics" else "builtin", [], EncoderSettings())[0]


def _varied(recorded: Sequence[Labelled]) -> Iterator[tuple[Labelled, int, float]]:
    rng = np.random.default_rng([_SEED, 0])
    counts = Counter((example.house, example.appliance) for example in recorded)
    for example in recorded:
        share = 1 / counts[example.house, example.appliance]
        yield example, RECORDED, share
        for _ in range(_COPIES):
            home, abroad = (remeasured(example.observation, volts, rng) for volts in SUPPLIES)
            if example.appliance == "Laptop":  # The one type of which the same unit is sold for every supply.
                abroad = narrowed(abroad, rng)
            yield replace(example, observation=home), REMEASURED, share / _COPIES
            least_va, most_va = _TRAVELS_VA.get(example.appliance, (0, 0))
            if least_va < harmonics(abroad)["s_va"] < most_va:
                yield replace(example, observation=abroad), TRAVELLED, share / _COPIES


def _simulated() -> Iterator[tuple[Labelled, int, float]]:
    """Yield each unit twice, as a waveform and as a table's row, so that no head leans on a block that may be absent.

    For the same reason only some have a run, whose length a meter does not know when the appliance starts.
    """
    rng = np.random.default_rng([_SEED, 1])
    for kind, (houses, least_v, most_v) in _SIMULATED.items():
        for number in range(houses):
            for load in simulated_house(rng.uniform(least_v, most_v), rng):
                waveform = measured(load.voltage, load.current, rng)
                found = harmonics(waveform)
                for seen in (waveform, Observation(quantities={name: found[name] for name in STANDARD_COLUMNS})):
                    run = simulated_run(load.appliance, rng) if rng.random() < _WITH_RUN else {}
                    seen = replace(seen, quantities={**seen.quantities, **run})
                    yield Labelled(seen, load.appliance, f"simulated{least_v}-{number + 1}"), kind, 0.5
