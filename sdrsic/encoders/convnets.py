"""torchvision's networks up to the layer before their classifier, filled from a weights file."""

import pickle
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sdrsic.encoders.speedups import CpuResNet, Layer
from sdrsic.runtime.errors import SdrsicError

# These two were trained on pixels from -1 to 1. torchvision gets there from ImageNet's normalisation with
# `transform_input`; here the preprocessing goes there at once, so the stored mean and std are the true ones.
INCEPTIONS = ("googlenet", "inception_v3")
CLASSIFIERS = {"vgg": "classifier.6", "densenet": "classifier"}  # by how the name starts; the others have `fc`
UNUSED = ("head.fc.", "aux1.", "aux2.", "AuxLogits.")  # timm's VGG classifier, and heads that only help training
OLD_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])")  # as in torchvision's own files
TIMM_VGG = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3"}  # stored as convolutions


def plain_network(architecture: str, weights: Path) -> tuple[nn.Module, int]:
    """torchvision's network as it comes, without its classifier, and the width of its features."""
    import torchvision

    options = {"aux_logits": False, "init_weights": False} if architecture in INCEPTIONS else {}
    with torch.device("meta"):
        network = torchvision.models.get_model(architecture, **options)
    classifier = next((name for start, name in CLASSIFIERS.items() if architecture.startswith(start)), "fc")
    width = network.get_submodule(classifier).in_features
    network.set_submodule(classifier, nn.Identity())
    state = _read(weights)
    try:  # every tensor of the network must be there
        used = (_renamed(key, value) for key, value in state.items() if not key.startswith((f"{classifier}.", *UNUSED)))
        network.load_state_dict(dict(used), assign=True)
    except (RuntimeError, AttributeError):
        raise SdrsicError(
            f"{weights} does not hold the weights of torchvision's {architecture}. "
            "Give its state dict, or the `architecture` that this file is for."
        ) from None
    return network.float().eval().requires_grad_(False), width


def _read(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        return load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise SdrsicError(f"{path} is damaged, or is neither a safetensors file nor a PyTorch state dict.") from None


def _renamed(key: str, value: Tensor) -> tuple[str, Tensor]:
    layer, _, kind = key.rpartition(".")
    if layer in TIMM_VGG:
        return f"{TIMM_VGG[layer]}.{kind}", value.flatten(1) if kind == "weight" else value
    return OLD_DENSENET.sub(r"\1\2", key), value


def for_device(network: nn.Module, device: torch.device) -> Layer:
    """The same function of (B, 3, H, W) images, with batch norms folded and channels last."""
    from torchvision.models import ResNet

    has_onednn = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
    tuned = device.type == "cpu" and has_onednn and isinstance(network, ResNet)
    return CpuResNet(network) if tuned else folded(network, device)


def with_map(network: nn.Module) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """From images to the network's features, and the map (B, C, H, W) that it pooled them from."""
    maps: list[Tensor] = []
    if hasattr(network, "avgpool"):
        network.get_submodule("avgpool").register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0]))
    else:  # DenseNet pools with a function
        network.get_submodule("features").register_forward_hook(lambda _, __, output: maps.append(output.relu()))
    return lambda images: (network(images), maps.pop())


def folded(network: nn.Module, device: torch.device) -> Layer:
    """This uses the network up, to spare a copy of its weights."""
    from torch.fx.experimental.optimization import fuse

    return fuse(network, inplace=True).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
