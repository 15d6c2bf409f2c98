"""ImageNet weights: from the Hugging Face hub, from torchvision, or from the operator's folder."""

from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn

from edge_sdk.core.arrays import Arrays, nest
from edge_sdk.learning.head import new_head
from edge_sdk.learning.imagenet import headless
from edge_sdk.learning.networks import IMAGENET_NETWORKS
from edge_sdk.learning.tensors import to_arrays
from firmware_bridge.core.errors import DataError

HUB_REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "vgg16": "timm/vgg16.tv_in1k",
}
PUBLISHED = ("hub", "torchvision")
"""The sources whose weights go by their name. A folder's may change."""
_TIMM_NAMES = {"pre_logits.fc1.": "classifier.0.", "pre_logits.fc2.": "classifier.3."}
"""timm keeps VGG's dense layers as convolutions, under names of its own."""


def pretrained(network: str, source: str) -> nn.Module:
    """Return a network without its last layer. Unless every weight is found, this is refused."""
    try:
        weights = _renamed(_fetch(network, source))
        module = headless(network)
        module.load_state_dict(_matching(weights, module), assign=True)
    except Exception as error:  # The hub's client, safetensors and torch.load share no narrower base.
        place = HUB_REPOSITORIES[network] if source == "hub" else source
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise DataError(
            f"no ImageNet weights for {network} from {place}: {cause}. "
            f'Set weights in [encoders] to "hub", "torchvision" or a folder that holds {network}.safetensors '
            f"or {network}.pth, or use the encoder builtin, which needs none"
        ) from error
    return module


def pretrained_arrays(network: str, source: str) -> Arrays:
    """Return a network as `FineTuner` trains it, under a head for no classes yet."""
    module = pretrained(network, source)
    weights = {f"cnn.{name}": array for name, array in to_arrays(dict(module.named_parameters())).items()}
    return (
        weights | nest("statistics", to_arrays(dict(module.named_buffers()))) | new_head(0, IMAGENET_NETWORKS[network])
    )


def _fetch(network: str, source: str) -> dict[str, Tensor]:
    if source == "hub":
        place = (HUB_REPOSITORIES[network], "model.safetensors")
        kept = try_to_load_from_cache(*place)  # A download asks the hub for a newer revision even when it has the file.
        return load_file(kept if isinstance(kept, str) else hf_hub_download(*place))
    if source == "torchvision":
        published = torchvision.models.get_model_weights(network).DEFAULT
        return dict(published.get_state_dict(progress=False, check_hash=True, weights_only=True))
    folder = Path(source).expanduser()
    # As named by hand, by torchvision (resnet18-f37072fd.pth), and by a clone of a hub repository.
    for pattern in ("{}.safetensors", "{}.pth", "{}-*.pth", "{}*/model.safetensors"):
        for file in sorted(folder.glob(pattern.format(network))):
            if file.suffix == ".pth":
                return dict(torch.load(file, "cpu", weights_only=True))
            return load_file(file)
    raise FileNotFoundError("the folder has no such file" if folder.is_dir() else "there is no such folder")


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    for theirs, ours in _TIMM_NAMES.items():
        if theirs + "weight" in weights:
            weights[ours + "weight"] = weights.pop(theirs + "weight").flatten(1)
            weights[ours + "bias"] = weights.pop(theirs + "bias")
    return weights


def _matching(weights: dict[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    """Return the module's own weights. Older files have no batch counters, which only training reads."""
    wanted = module.state_dict()
    weights = {name: torch.tensor(0) for name in wanted if name.endswith("num_batches_tracked")} | weights
    for name, tensor in wanted.items():
        if name not in weights or weights[name].shape != tensor.shape:
            raise ValueError(f"the file is of another network, with no {name} of shape {tuple(tensor.shape)}")
    if others := [n for n in weights.keys() - wanted if not n.startswith(("fc.", "classifier.6.", "head."))]:
        raise ValueError(f"the file is of another network, which has a layer {min(others)}")
    return {name: weights[name].to(tensor.dtype) for name, tensor in wanted.items()}
