"""torchvision's ResNets up to their pooled features, for inference on an x86 CPU."""

from typing import Any

from torch import Tensor

from sdrsic.features.convolution import Fused, fold, rectified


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
