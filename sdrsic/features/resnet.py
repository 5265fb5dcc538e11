"""torchvision's ResNets up to their pooled features, prepared for inference."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sdrsic.features.convolution import Layer, Pointwise, prepare
from sdrsic.features.weights import load_weights


def plain_resnet(architecture: str, weights: Path) -> tuple[nn.Module, int]:
    """torchvision's network as it comes, without its classifier, and the width of its features."""
    import torchvision

    with torch.device("meta"):
        network = torchvision.models.get_model(architecture)
    width, network.fc = network.fc.in_features, nn.Identity()
    load_weights(network, weights, architecture)
    return network.float().eval().requires_grad_(False), width


def for_device(network: nn.Module, device: torch.device) -> Layer:
    """The same function of (B, 3, H, W) images, with batch norms folded and channels last."""
    return CpuResNet(network) if device.type == "cpu" else folded(network, device)


def folded(network: nn.Module, device: torch.device) -> Layer:
    from torch.fx.experimental.optimization import fuse

    return fuse(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class CpuResNet:
    """The network's forward pass, on the convolutions of ``convolution.py`` and in place wherever it can be."""

    def __init__(self, network: Any) -> None:
        self.stem, self.pool = prepare(network.conv1, network.bn1), network.maxpool
        self.blocks: list[tuple[list[Layer], Layer | None]] = []
        for block in (*network.layer1, *network.layer2, *network.layer3, *network.layer4):
            depth = 3 if hasattr(block, "conv3") else 2
            layers = [prepare(getattr(block, f"conv{n}"), getattr(block, f"bn{n}")) for n in range(1, depth + 1)]
            self.blocks.append((layers, block.downsample and prepare(*block.downsample)))

    def __call__(self, images: Tensor) -> Tensor:
        x = self.stem(images.permute(0, 2, 3, 1))
        x = self.pool(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous().relu_()  # (B, H, W, C)
        for (*layers, last), shortcut in self.blocks:
            y = x
            for layer in layers:
                y = layer(y).relu_()
            x = shortcut(x) if shortcut else x
            x = (last.add_to(x, y) if isinstance(last, Pointwise) else x.add_(last(y))).relu_()
        return x.mean((1, 2))
