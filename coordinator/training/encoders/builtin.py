"""The built-in encoder's network, in torch: to train it, or to train it further from an ONNX file's weights."""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from coordinator.training.encoders.export import export
from edge_sdk.features.encoders.builtin import SIDE, SIZE, builtin_file


class BuiltinEncoder(nn.Module):
    """From V-I or MTF images, n × 3 × `SIDE` × `SIDE` with values from 0 to 1, to n × `SIZE`.

    It has no batch normalisation or dropout, so it computes the same in training as on a meter.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 24, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(24, 40, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(40, 48, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),  # Where a stroke lies says as much as its shape, so nothing is pooled.
            nn.Linear(48 * (SIDE // 8) ** 2, 160),
            nn.ReLU(),
            nn.Linear(160, SIZE),
        )

    def forward(self, image: Tensor) -> Tensor:
        """Return the embeddings. A feature map scales each to length 1."""
        embedding: Tensor = self.layers(4 * image - 1)
        return embedding

    @classmethod
    def from_onnx(cls, file: bytes | None = None) -> "BuiltinEncoder":
        """Return the network with the weights of a file that `to_onnx` made: by default, the one that ships."""
        stored = onnx.load_from_string(file or builtin_file()).graph.initializer
        network = cls()
        network.load_state_dict({each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in stored})
        return network

    def to_onnx(self) -> bytes:
        """Return the file that meters run. The network must be on the CPU."""
        return export(self, {"image": np.random.default_rng(0).random((2, 3, SIDE, SIDE), np.float32)})
