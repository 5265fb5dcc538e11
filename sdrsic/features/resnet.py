"""torchvision's ResNets up to their pooled features, prepared for inference."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sdrsic.core.errors import SdrsicError
from sdrsic.features.convolution import Layer, Pointwise, fold, spatial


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
    return CpuResNet(network) if device.type == "cpu" else folded(network, device)


def folded(network: nn.Module, device: torch.device) -> Layer:
    from torch.fx.experimental.optimization import fuse

    return fuse(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class CpuResNet:
    """The network's forward pass, on the convolutions of ``convolution.py``."""

    def __init__(self, network: Any) -> None:
        self.stem, self.pool = spatial(fold(network.conv1, network.bn1)), network.maxpool
        self.blocks: list[Layer] = []
        self.offset: Tensor | None = None
        for block in (*network.layer1, *network.layer2, *network.layer3, *network.layer4):
            if hasattr(block, "conv3"):
                self.blocks.append(bottleneck := _Bottleneck(block, self.offset))
                self.offset = bottleneck.offset
            else:
                self.blocks.append(_Basic(block))

    def __call__(self, images: Tensor) -> Tensor:
        x = self.stem(images.permute(0, 2, 3, 1))
        x = self.pool(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous().relu_()  # (B, H, W, C)
        for block in self.blocks:
            x = block(x)
        return (x if self.offset is None else x.add_(self.offset)).mean((1, 2))


class _Basic:
    def __init__(self, block: Any) -> None:
        self.first, self.second = spatial(fold(block.conv1, block.bn1)), spatial(fold(block.conv2, block.bn2))
        self.shortcut = block.downsample and Pointwise(fold(*block.downsample))

    def __call__(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x) if self.shortcut else x).relu_()


class _Bottleneck:
    """Accumulates into its input, and leaves out its last bias to save a pass over the network's widest tensors.

    relu(x + b) = max(x, -b) + b, so the b is owed: it is an offset that later layers fold into their own biases.
    """

    def __init__(self, block: Any, offset: Tensor | None) -> None:
        self.narrow = Pointwise(fold(block.conv1, block.bn1), offset)
        self.middle = spatial(fold(block.conv2, block.bn2))
        self.widen = Pointwise(fold(block.conv3, block.bn3))
        self.shortcut = block.downsample and Pointwise(fold(*block.downsample), offset)
        self.offset = self.widen.bias + (0 if self.shortcut or offset is None else offset)

    def __call__(self, x: Tensor) -> Tensor:
        y = self.middle(self.narrow(x).relu_()).relu_()
        x = self.shortcut(x) if self.shortcut else x
        x.view(-1, x.shape[3]).addmm_(y.flatten(0, 2), self.widen.weight)
        return x.clamp_min_(-self.offset)
