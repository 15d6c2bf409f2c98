"""Making, exporting and training the whole network, in torch. Loaded only on demand."""

import functools
import math
from collections.abc import Callable, Iterable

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


def train(
    weights: Arrays,
    layer: Array,
    batches: Iterable[Batch],
    settings: FedTPSettings,
    pace: float,
    fade_steps: float = math.inf,
    after_epoch: Callable[[Arrays, Array], float] | None = None,
) -> tuple[Arrays, Array]:
    """Return the trunk's weights and the last layer after a step for each batch.

    `pace` is the share of `learning_rate` that this round uses. It falls to zero over `fade_steps`.
    `after_epoch` is given the weights and the layer after every `steps` steps, and returns the pace from then on.
    """
    device = best_device()
    trunk = _trunk(settings)
    trunk.load_state_dict(to_tensors(weights), strict=False)
    # Late on, every house normalises with the fleet's statistics, as the finished model will.
    trunk.to(device).train(pace > settings.settle_below)
    last = torch.tensor(layer, device=device, requires_grad=True)
    optimiser = _OPTIMISERS[settings.optimiser](
        [*trunk.parameters(), last],
        settings.learning_rate * pace,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = settings.learning_rate * pace * (1 - step / fade_steps)
        given = to_tensors(vars(batch), device)
        logits = _logits(last, trunk(given["power"]), settings.watts_loss)
        optimiser.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(logits, given["targets"], given["weights"])
        torch.autograd.backward(loss)
        optimiser.step()
        if after_epoch and (step + 1) % settings.steps == 0:
            pace = after_epoch(to_arrays(trunk.state_dict()), last.detach().cpu().numpy())
    return to_arrays(trunk.state_dict()), last.detach().cpu().numpy()


def _logits(last: torch.Tensor, features: torch.Tensor, watts_loss: bool) -> torch.Tensor:
    """Without `watts_loss`, no gradient flows from the rows for watts into the trunk."""
    if watts_loss:
        every: torch.Tensor = head.logits(last, features)
        return every
    states, watts = last.chunk(2)
    return torch.cat([head.logits(states, features), head.logits(watts, features.detach())], 1)
