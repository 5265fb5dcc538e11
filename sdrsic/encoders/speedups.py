"""A convolution with its batch norm and ReLU, for inference on an x86 CPU, on channels-last (B, C, H, W) tensors.

Some 3×3 convolutions take Winograd's form (Lavin and Gray 2016), which gets an m×m tile of outputs from (m + 2)²
multiplications per pair of channels instead of 9m². The rest go to oneDNN, which adds the shortcut and applies the
ReLU as it writes, and which is faster than PyTorch's matrix product on AMD processors with AVX-512.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Layer = Callable[[Tensor], Tensor]

# m by channels, for ResNet's maps of 28, 14 and 7 pixels. With fewer channels the transforms cost what they save.
TILES = {128: 4, 256: 7, 512: 4}
POINTS = (0, 1, -1, 2, -1 / 2, -2, 1 / 2, 4)  # where the polynomials are evaluated; these keep rounding errors small


def fold(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
    return fuse_conv_bn_eval(convolution, norm).requires_grad_(False)


def rectified(convolution: nn.Conv2d) -> Layer:
    """The fastest way to apply a convolution and then a ReLU."""
    if (convolution.kernel_size, convolution.stride) == ((3, 3), (1, 1)) and convolution.in_channels in TILES:
        return Winograd(convolution, TILES[convolution.in_channels])
    return Fused(convolution, "relu")


class Fused:
    """oneDNN's convolution, through the operators that ``torch.compile`` uses, which here need no compiler."""

    def __init__(self, convolution: nn.Conv2d, activation: Literal["relu", "none"]) -> None:
        weight, self.activation = convolution.weight.contiguous(memory_format=torch.channels_last), activation
        geometry = convolution.padding, convolution.stride, convolution.dilation, convolution.groups
        self.arguments = weight, convolution.bias, *geometry

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(x, *self.arguments, self.activation, [], "")

    def onto(self, shortcut: Tensor, x: Tensor) -> Tensor:
        """activation(shortcut + convolution(x)), written over the shortcut."""
        add = torch.ops.mkldnn._convolution_pointwise_.binary
        return add(shortcut, x, *self.arguments, "add", 1.0, self.activation, [], "")


def _evaluation(points: int, coefficients: int) -> Tensor:
    """The matrix that evaluates a polynomial of two variables on a grid of POINTS, the last being infinity."""
    finite = torch.vander(torch.tensor(POINTS[: points - 1], dtype=torch.float64), coefficients, increasing=True)
    along_one_axis = torch.cat([finite, torch.eye(coefficients)[-1:]])
    return torch.kron(along_one_axis, along_one_axis)


class Winograd:
    """A 3×3 convolution with a stride and padding of 1, and a ReLU: Toom-Cook's product of polynomials, transposed."""

    def __init__(self, convolution: nn.Conv2d, tile: int) -> None:
        self.tile, self.bias = tile, convolution.get_parameter("bias")
        self.spread = _evaluation(tile + 2, tile + 2).inverse().T.float().contiguous()
        self.gather = _evaluation(tile + 2, tile).T.float().contiguous()
        taps = convolution.weight.permute(2, 3, 1, 0).flatten(0, 1)  # (9, C, K)
        self.weight = (_evaluation(tile + 2, 3).float() @ taps.flatten(1)).unflatten(1, taps.shape[1:])

    def __call__(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), m = x.shape, self.tile
        rows, columns = -(-height // m), -(-width // m)
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, m * columns + 1 - width, 1, m * rows + 1 - height))
        tiles = padded.unfold(1, m + 2, m).unfold(2, m + 2, m).movedim(3, 5).reshape(-1, (m + 2) ** 2, channels)
        spread = torch.bmm(self.spread.expand(len(tiles), -1, -1), tiles)
        products = torch.bmm(spread.transpose(0, 1), self.weight)  # ((m + 2)², tiles, K)
        blocks = torch.bmm(self.gather.expand(len(tiles), -1, -1), products.transpose(0, 1))  # (tiles, m², K)
        out = x.new_empty(batch, rows, m, columns, m, len(self.bias))
        torch.add(blocks.view(batch, rows, columns, m, m, -1).transpose(2, 3), self.bias, out=out)
        return out.view(batch, m * rows, m * columns, -1)[:, :height, :width].relu().permute(0, 3, 1, 2)


# torchvision's ResNets up to their pooled features, for inference on an x86 CPU.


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
