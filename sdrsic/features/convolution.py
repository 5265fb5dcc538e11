"""A convolution with its batch norm, for inference on a CPU, as matrix products on (B, H, W, C) tensors.

A 1×1 convolution is one matrix product. A 3×3 one takes Winograd's form (Lavin and Gray 2016), which gets an m×m
tile of outputs from (m + 2)² multiplications per pair of channels instead of 9m².
"""

from collections.abc import Callable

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


def spatial(convolution: nn.Conv2d) -> Layer:
    """The fastest way to apply a convolution wider than 1×1."""
    if (convolution.kernel_size, convolution.stride) == ((3, 3), (1, 1)) and convolution.in_channels in TILES:
        return Winograd(convolution, TILES[convolution.in_channels])
    convolution.weight.data = convolution.weight.contiguous(memory_format=torch.channels_last)
    return lambda x: convolution(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()


class Pointwise:
    """``offset`` is what must be added to each channel of the input to get its true value."""

    def __init__(self, convolution: nn.Conv2d, offset: Tensor | None = None) -> None:
        self.weight, self.stride = convolution.weight.flatten(1).T, convolution.stride[0]  # (C, K)
        self.bias = convolution.get_parameter("bias") + (0 if offset is None else offset @ self.weight)

    def __call__(self, x: Tensor) -> Tensor:
        x = x[:, :: self.stride, :: self.stride]
        return torch.addmm(self.bias, x.flatten(0, 2), self.weight).unflatten(0, x.shape[:3])


def _evaluation(points: int, coefficients: int) -> Tensor:
    """The matrix that evaluates a polynomial of two variables on a grid of POINTS, the last being infinity."""
    finite = torch.vander(torch.tensor(POINTS[: points - 1], dtype=torch.float64), coefficients, increasing=True)
    along_one_axis = torch.cat([finite, torch.eye(coefficients)[-1:]])
    return torch.kron(along_one_axis, along_one_axis)


class Winograd:
    """A 3×3 convolution with a stride and padding of 1: Toom-Cook's product of polynomials, transposed."""

    def __init__(self, convolution: nn.Conv2d, tile: int) -> None:
        self.tile, self.bias = tile, convolution.get_parameter("bias")
        self.spread = _evaluation(tile + 2, tile + 2).inverse().T.float().contiguous()
        self.gather = _evaluation(tile + 2, tile).T.float().contiguous()
        taps = convolution.weight.permute(2, 3, 1, 0).flatten(0, 1)  # (9, C, K)
        self.weight = (_evaluation(tile + 2, 3).float() @ taps.flatten(1)).unflatten(1, taps.shape[1:])

    def __call__(self, x: Tensor) -> Tensor:
        (batch, height, width, channels), m = x.shape, self.tile
        rows, columns = -(-height // m), -(-width // m)
        padded = F.pad(x, (0, 0, 1, m * columns + 1 - width, 1, m * rows + 1 - height))
        tiles = padded.unfold(1, m + 2, m).unfold(2, m + 2, m).movedim(3, 5).reshape(-1, (m + 2) ** 2, channels)
        spread = torch.bmm(self.spread.expand(len(tiles), -1, -1), tiles)
        products = torch.bmm(spread.transpose(0, 1), self.weight)  # ((m + 2)², tiles, K)
        blocks = torch.bmm(self.gather.expand(len(tiles), -1, -1), products.transpose(0, 1))  # (tiles, m², K)
        out = x.new_empty(batch, rows, m, columns, m, len(self.bias))
        torch.add(blocks.view(batch, rows, columns, m, m, -1).transpose(2, 3), self.bias, out=out)
        return out.view(batch, m * rows, m * columns, -1)[:, :height, :width].contiguous()
