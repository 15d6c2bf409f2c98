"""Making, exporting and training the whole network, in torch. Loaded only on demand."""

import functools

import torch
from torch.nn import functional

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.tensors import best_device, to_arrays, to_onnx, to_tensors
from edge_sdk.methods.fedtp import head
from edge_sdk.methods.fedtp.model import POWER
from edge_sdk.methods.fedtp.network import Trunk
from edge_sdk.methods.fedtp.settings import WINDOW_STEP, FedTPSettings
from edge_sdk.methods.fedtp.windows import Batch

_OPTIMISERS = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam}


def _trunk(settings: FedTPSettings) -> Trunk:
    return Trunk(settings.channels, settings.attention, settings.views, settings.skips)


def new_trunk(settings: FedTPSettings, seed: int) -> Arrays:
    """Return untrained weights."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return to_arrays(_trunk(settings).state_dict())


@functools.cache
def graph(channels: int, attention: bool, views: bool = True, skips: bool = True) -> bytes:
    """Return the ONNX file that `FrozenTrunk` runs. Its inputs have the names of the weights."""
    return to_onnx(
        Trunk(channels, attention, views, skips),
        {POWER: torch.zeros(2, WINDOW_STEP)},
        dynamic_axes={POWER: {0: "windows", 1: "time"}},
        export_params=False,
        keep_initializers_as_inputs=True,
        do_constant_folding=False,  # Folding would merge each batch norm into the weights before it.
    )


class NetworkTrainer:
    """As `HeadTrainer`, but the trunk learns too. `pace` is the share of `learning_rate` that it begins at."""

    def __init__(self, weights: Arrays, layer: Array, settings: FedTPSettings, pace: float) -> None:
        self._device, self._trunk, self._watts_loss = best_device(), _trunk(settings), settings.watts_loss
        self._trunk.load_state_dict(to_tensors(weights), strict=False)
        # Late on, every house normalises with the fleet's statistics, as the finished model will.
        self._trunk.to(self._device).train(pace > settings.settle_below)
        self._layer = torch.tensor(layer, device=self._device, requires_grad=True)
        parameters = [*self._trunk.parameters(), self._layer]
        self._optimiser = _OPTIMISERS[settings.optimiser](parameters, weight_decay=settings.weight_decay, fused=True)

    def step(self, batch: Batch, learning_rate: float) -> None:
        """Take one step. Without `watts_loss`, no gradient flows from the rows for watts into the trunk."""
        self._optimiser.param_groups[0]["lr"] = learning_rate
        given = to_tensors(vars(batch), self._device)
        features = self._trunk(given["power"])
        if self._watts_loss:
            logits = head.logits(self._layer, features)
        else:
            states, watts = self._layer.chunk(2)
            logits = torch.cat([head.logits(states, features), head.logits(watts, features.detach())], 1)
        self._optimiser.zero_grad()
        torch.autograd.backward(functional.binary_cross_entropy_with_logits(logits, given["targets"], given["weights"]))
        self._optimiser.step()

    def result(self) -> tuple[Arrays, Array]:
        """Return the trunk's weights and the last layer as they now are."""
        return to_arrays(self._trunk.state_dict()), self._layer.detach().cpu().numpy()
