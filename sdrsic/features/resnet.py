"""torchvision's ResNets up to their pooled features, prepared for inference."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from sdrsic.features.weights import load_weights


def plain_resnet(architecture: str, weights: Path) -> tuple[nn.Module, int]:
    """torchvision's network as it comes, without its classifier, and the width of its features."""
    import torchvision

    with torch.device("meta"):
        network = torchvision.models.get_model(architecture)
    width, network.fc = network.fc.in_features, nn.Identity()
    load_weights(network, weights, architecture)
    return network.float().eval().requires_grad_(False), width


def build_resnet(architecture: str, weights: Path, device: torch.device) -> tuple[Callable[[Tensor], Tensor], int]:
    from torch.fx.experimental.optimization import fuse

    network, width = plain_resnet(architecture, weights)
    return fuse(network).to(device, memory_format=torch.channels_last), width
