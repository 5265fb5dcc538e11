"""torchvision's ResNets up to their pooled features, prepared for inference."""

import pickle
import platform
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sdrsic.core.errors import SdrsicError
from sdrsic.features.convolution import Fused, Layer, fold, rectified


def plain_resnet(architecture: str, weights: Path) -> tuple[nn.Module, int]:
    """torchvision's network as it comes, without its classifier, and the width of its features."""
    import torchvision

    with torch.device("meta"):
        network = torchvision.models.get_model(architecture)
    width, network.fc = network.fc.in_features, nn.Identity()
    _load_weights(network, weights, architecture)
    return network.float().eval().requires_grad_(False), width


def _load_weights(network: nn.Module, path: Path, architecture: str) -> None:
    """Fill every tensor of the network, or refuse. The classifier, ``fc``, is not used and may be absent."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        state = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise SdrsicError(f"{path} is damaged, or is neither a safetensors file nor a PyTorch state dict.") from None
    try:
        network.load_state_dict({key: value for key, value in state.items() if not key.startswith("fc.")}, assign=True)
    except (RuntimeError, AttributeError):
        raise SdrsicError(f"{path} does not hold the weights of torchvision's {architecture}.") from None


def for_device(network: nn.Module, device: torch.device) -> Layer:
    """The same function of (B, 3, H, W) images, with batch norms folded and channels last."""
    has_onednn = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
    return CpuResNet(network) if device.type == "cpu" and has_onednn else folded(network, device)


def folded(network: nn.Module, device: torch.device) -> Layer:
    from torch.fx.experimental.optimization import fuse

    return fuse(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class CpuResNet:
    """The network's forward pass, on the convolutions of ``convolution.py``."""

    def __init__(self, network: Any) -> None:
        self.stem, self.pool = rectified(fold(network.conv1, network.bn1)), network.maxpool
        self.blocks = [_Block(block) for block in (*network.layer1, *network.layer2, *network.layer3, *network.layer4)]

    def __call__(self, images: Tensor) -> Tensor:
        x = self.pool(self.stem(images))
        for block in self.blocks:
            x = block(x)
        return x.mean((2, 3))


class _Block:
    """A residual block, of two convolutions or three."""

    def __init__(self, block: Any) -> None:
        depth = 3 if hasattr(block, "conv3") else 2
        *inner, last = (fold(getattr(block, f"conv{n}"), getattr(block, f"bn{n}")) for n in range(1, depth + 1))
        self.inner, self.last = [rectified(convolution) for convolution in inner], Fused(last, "relu")
        self.shortcut = block.downsample and Fused(fold(*block.downsample), "none")

    def __call__(self, x: Tensor) -> Tensor:
        y = x
        for layer in self.inner:
            y = layer(y)
        return self.last.onto(self.shortcut(x) if self.shortcut else x, y)
