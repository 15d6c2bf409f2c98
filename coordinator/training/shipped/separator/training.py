"""Trains the separator on made-up houses. Two cores manage about ten a second, too few to gain anything."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from coordinator.training.shipped.separator import files
from coordinator.training.shipped.separator.bank import Bank, fill_bank, read_submeters
from coordinator.training.shipped.separator.houses import HouseBatch, draw
from coordinator.training.shipped.separator.network import WIDTH, Separator
from firmware_bridge.core.errors import Refusal

_SIZES = {"cuda": (44_000, 192), "cpu": (1500, 8)}
"""The appliances in the bank, and the houses in a batch."""
_WARM_UP_STEPS, _REPORT_EVERY_S = 200, 60.0
_MUON_RATE, _ADAM_RATE = 5e-3, 1.2e-3  # For a GPU's batch. A smaller batch gets less, by the square root.


def loss_of(on: Tensor, share: Tensor, batch: HouseBatch) -> Tensor:
    """Return one minus the match, by minutes and by half hours, with an error for the newest minutes.

    The terms for being on and for the watts while on keep the network from settling on zero for good.
    """
    mean_w, truth_w = batch.day[..., 0], batch.target_w
    lowest_w = mean_w.amin(1, keepdim=True)  # The next line is the meter's `most_watts`, for a batch.
    watts = share.sigmoid() * (mean_w + torch.where(lowest_w < 0, 300 - lowest_w, 0))
    booked_w, is_on = on.sigmoid() * watts, (truth_w > 20).float()

    def missed(found_w: Tensor, minutes: int = 1) -> Tensor:
        found, truth = (each.reshape(len(each), -1, minutes).sum(-1) for each in (found_w, truth_w))
        scale = found.maximum(truth).sum(1) + 0.3 * batch.usual_w_minutes + 100  # A day with no use counts too.
        return ((found - truth).abs().sum(1) / scale).mean()

    states = functional.binary_cross_entropy_with_logits(on, is_on, reduction="none").sum(1) / (is_on.sum(1) + 40)
    now, truth_now = (each[:, -4:] / (truth_w.amax(1, keepdim=True) + 100) for each in (booked_w, truth_w))
    newest = (now - truth_now).abs().sum() / (truth_now.sum() + 3)
    return missed(booked_w) + missed(booked_w, 30) + 0.5 * missed(watts * is_on) + 0.3 * states.mean() + 0.06 * newest


def train(
    data: Sequence[Path],
    start: Path | None,
    out: Path,
    seconds: float,
    say: Callable[[str], None],
    appliances: int | None = None,
    seed: int = 0,
) -> None:
    """Train for so long, on a GPU if there is one, and write the files that a meter runs.

    Args:
        data: As `read_submeters` takes them.
        start: A folder of weights to begin from, or None for random ones.
        out: The folder to write.
        seconds: How long to train, once the bank is filled.
        say: Gets a line of progress each minute.
        appliances: How many to draw for the bank, if not as many as suit the device.
        seed: Of the bank and the houses.
    """
    if not hasattr(torch.optim, "Muon"):
        raise Refusal(f"training the separator needs torch 2.9 or later, not {torch.__version__}; upgrade it")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    size, batch_size = _SIZES[device]
    bank = fill_bank(*read_submeters(data), appliances or size, seed)
    torch.manual_seed(seed)
    network = (files.read(start) if start else Separator()).to(device)
    optimisers = _optimisers(network, (batch_size / _SIZES["cuda"][1]) ** 0.5)
    began_s, said_s, steps, mean_loss = time.monotonic(), time.monotonic(), 0, 0.0
    with torch.device(device):
        bank = Bank(*(torch.as_tensor(column) for column in bank))  # type: ignore[arg-type]
        while (done := (time.monotonic() - began_s) / seconds) < 1 or not steps:
            batch, steps = draw(bank, batch_size), steps + 1
            with torch.autocast(device, torch.bfloat16, device == "cuda"):
                on, share = network(*batch[:4])
            loss = loss_of(on, share, batch)
            network.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
            pace = max(min(steps / _WARM_UP_STEPS, 1, (1 - done) / 0.9), 0)  # Up, briefly level, then down to zero.
            for optimiser, rate in optimisers:
                optimiser.param_groups[0]["lr"] = rate * pace
                optimiser.step()
            mean_loss += (loss.item() - mean_loss) / min(steps, 100)
            if time.monotonic() - said_s > _REPORT_EVERY_S:
                said_s = time.monotonic()
                say(f"{steps * batch_size:,} houses, loss {mean_loss:.3f}")
    files.write(network, out)
    say(f"Trained on {steps * batch_size:,} made-up houses, to a loss of {mean_loss:.3f}. Wrote the network to {out}.")


def _optimisers(network: Separator, scale: float) -> list[tuple[torch.optim.Optimizer, float]]:
    """Muon (Jordan et al., 2024) takes the inner matrices, and Adam the rest."""
    inner = {
        name: weights
        for name, weights in network.named_parameters()
        if weights.ndim == 2 and min(weights.shape) >= WIDTH and name != "stem.weight"
    }
    rest = [weights for name, weights in network.named_parameters() if name not in inner]
    return [
        (torch.optim.Muon(inner.values(), weight_decay=0.02), scale * _MUON_RATE),
        (torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0), scale * _ADAM_RATE),
    ]
