"""Training a head on one machine, with no fleet.

It solves the same regression as `exact_ridge`, so its result is an ordinary model of the method `ridge`.
"""

from collections.abc import Sequence

import numpy as np

from edge_sdk.core.model import BlobRef, Model, ModelHeader
from edge_sdk.core.names import clean_name, spellings
from edge_sdk.core.observation import Labelled
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.features.encoders.builtin import builtin_file, builtin_parameters
from edge_sdk.features.encoders.images import IMAGES
from edge_sdk.features.encoders.quantities import quantity_spec
from edge_sdk.learning.head import ridge_solution
from edge_sdk.methods.base import KNOWN
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.exact_ridge import HEAD, ExactRidge
from edge_sdk.methods.steps import bounded_rows, even_weights
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.names import name_key


def train_head(examples: Sequence[Labelled], signature: str = "blocks") -> Classifier:
    """Fit a linear head on frozen features, by ridge regression. Each appliance weighs the same.

    Args:
        examples: Observations with their appliances, as `Meter.examples` returns them. Unnamed ones are left out.
        signature: `blocks`, or `harmonics`, `vi` or `mtf` alone. Images go through the encoder that ships.

    Returns:
        A model of the method `ridge`, which can name observations, be saved, and be given to a `Meter`.

    Raises:
        Refusal: The signature is none of those, or there are not two appliances with examples that it can read.
    """
    spec = _spec(signature, examples)
    mapping = feature_map(spec, None)
    usable = [each for each in examples if each.appliance and mapping.accepts(each.observation)]
    names = spellings(map(clean_name, dict.fromkeys(each.appliance for each in usable)))
    if len(names) < 2:
        raise DataError(f"a head needs examples of two appliances that {signature} can read, and has {len(names)}")
    columns = {key: column for column, key in enumerate(names)}
    y = np.array([columns[name_key(each.appliance)] for each in usable])
    roots = np.sqrt(even_weights(y, y))[:, None]
    rows = bounded_rows(mapping([each.observation for each in usable]))
    head = ridge_solution(rows * roots, np.eye(len(names))[y] * roots, ExactRidge.penalty).astype(np.float32)
    # The encoder goes with the model, which then outlives the release that ships it.
    encoder = builtin_file()
    files = {"encoder": BlobRef.of(encoder)} if "digest" in spec.parameters else {}
    header = ModelHeader("ridge", {}, tuple(names.values()), spec, f"{signature}:{spec.encoder}", files=files)
    return Classifier(Model(header, {HEAD: head, KNOWN: np.ones(len(names), bool)}), lambda _: encoder)


def _spec(signature: str, examples: Sequence[Labelled]) -> FeatureSpec:
    if signature == "blocks":
        return blocks_spec()
    if signature == "harmonics":
        return quantity_spec("kernel", [each.observation for each in examples])
    if signature in IMAGES:
        return FeatureSpec(signature, "builtin", builtin_parameters() | {"power": True})
    raise SettingError(f"a head alone has the signature blocks, harmonics, vi or mtf, not {signature!r}")
