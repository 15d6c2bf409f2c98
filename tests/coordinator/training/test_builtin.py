"""The built-in encoder in torch: from the file that ships, and back to one that meters can take."""

import numpy as np
import pytest
import torch

from coordinator.config.encoders import EncoderSettings
from coordinator.training.encoders import provision
from coordinator.training.encoders.builtin import BuiltinEncoder
from coordinator.training.shipped.encoder import EncoderRecipe, train_encoder
from coordinator.training.shipped.measuring import measured
from coordinator.training.shipped.simulated import simulated_house
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.features.encoders.builtin import SIDE, builtin_file
from edge_sdk.features.encoders.images import image_of
from edge_sdk.features.encoders.onnx import OnnxEncoder
from firmware_bridge.core.errors import DataError, SettingError
from tests.home_bench import FRIDGE

SEEN = FRIDGE.seen()


def test_a_network_that_was_trained_further_changes_only_the_images_blocks():
    network, image = BuiltinEncoder.from_onnx(), image_of(SEEN, "vi", SIDE)
    embedding = network(torch.tensor(image[None]))
    assert embedding.detach().numpy()[0] == pytest.approx(OnnxEncoder(builtin_file())(image), rel=1e-3, abs=1e-3)
    embedding[0, 0].backward()
    torch.optim.Adam(network.parameters(), 1e-3).step()
    file = network.to_onnx()
    assert BuiltinEncoder.from_onnx(file).to_onnx() == file

    shipped = feature_map(*provision("blocks", "builtin", [], EncoderSettings()))
    change = feature_map(blocks_spec(file), file)([SEEN])[0] - shipped([SEEN])[0]
    assert {name for name, columns in shipped.blocks.items() if change[columns].any()} == {"vi", "mtf"}


@pytest.mark.parametrize("kind", ["vi", "mtf"])
def test_an_image_alone_is_that_block(kind):
    blocks = feature_map(blocks_spec(), None)
    block = blocks([SEEN])[0, blocks.blocks[kind]]
    alone = feature_map(*provision(kind, "builtin", [], EncoderSettings(power=False)))([SEEN])[0]
    assert alone == pytest.approx(block / np.linalg.norm(block), abs=1e-6)


@pytest.mark.slow
def test_a_brief_training_gives_an_encoder_that_knows_a_load_under_another_meter(data):
    recipe = EncoderRecipe(teachers=("resnet18",), houses=1, copies=0, views=4, epochs=8)
    encoder, rng = OnnxEncoder(train_encoder("simulated:1", recipe)), np.random.default_rng(0)
    loads = [*simulated_house(230, rng)]
    first, second = (
        np.array([encoder(image_of(measured(load.voltage, load.current, rng), "vi", SIDE)) for load in loads])
        for _ in range(2)
    )
    cosines = (first @ second.T) / np.outer(*np.linalg.norm([first, second], axis=2))
    assert cosines.diagonal().mean() > cosines.mean() + 0.3
    with pytest.raises(DataError, match="holds no waveforms"):
        train_encoder(data / "plaid-features.csv", recipe)


def test_blocks_has_one_encoder():
    with pytest.raises(SettingError, match="has the encoder builtin, not 'kernel'"):
        provision("blocks", "kernel", [], EncoderSettings())
