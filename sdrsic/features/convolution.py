"""A convolution with its batch norm, for inference on a CPU, as matrix products on (B, H, W, C) tensors.

A 1×1 convolution is one matrix product. A 3×3 one takes Winograd's F(4×4, 3×3) form (Lavin and Gray 2016), which
gets a 4×4 block of outputs from 36 multiplications per pair of channels instead of 144.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Layer = Callable[[Tensor], Tensor]
WIDE = 128  # with fewer channels, Winograd's transforms cost more than they save

# Toom-Cook's transforms for the points 0, ±1, ±2 and infinity, applied along both axes of a flattened tile.
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_FILTER = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # in 24ths
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
INPUT, FILTER, OUTPUT = (torch.kron(m, m) for m in map(torch.FloatTensor, (_INPUT, _FILTER, _OUTPUT)))


def prepare(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> Layer:
    """Fold the batch norm into the weights, and choose the fastest way to apply them."""
    folded = fuse_conv_bn_eval(convolution, norm).requires_grad_(False)
    if folded.kernel_size == (1, 1):
        return Pointwise(folded)
    if folded.kernel_size == (3, 3) and folded.stride == folded.padding == (1, 1) and folded.in_channels >= WIDE:
        return Winograd(folded)
    folded.weight.data = folded.weight.contiguous(memory_format=torch.channels_last)
    return lambda x: folded(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Pointwise:
    def __init__(self, convolution: nn.Conv2d) -> None:
        self.weight = convolution.weight.flatten(1).T.contiguous()  # (C, K)
        self.bias, self.stride = convolution.get_parameter("bias"), convolution.stride[0]

    def __call__(self, x: Tensor) -> Tensor:
        x = x[:, :: self.stride, :: self.stride]
        return torch.addmm(self.bias, x.flatten(0, 2), self.weight).unflatten(0, x.shape[:3])

    def add_to(self, total: Tensor, x: Tensor) -> Tensor:
        """``total += self(x)``, accumulated by the product itself."""
        total.view(-1, total.shape[3]).addmm_(x.flatten(0, 2), self.weight).add_(self.bias)
        return total


class Winograd:
    def __init__(self, convolution: nn.Conv2d) -> None:
        outputs, inputs = convolution.weight.shape[:2]
        self.weight = (FILTER @ convolution.weight.permute(2, 3, 1, 0).reshape(9, -1) / 24**2).view(36, inputs, outputs)
        self.bias = convolution.get_parameter("bias")

    def __call__(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        rows, columns = -(-height // 4), -(-width // 4)
        padded = F.pad(x, (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 1, 2, 4, 5, 3).reshape(-1, 36, channels)
        spread = torch.bmm(INPUT.expand(len(tiles), -1, -1), tiles)
        products = torch.bmm(spread.transpose(0, 1), self.weight)  # (36, tiles, K)
        blocks = torch.bmm(OUTPUT.expand(len(tiles), -1, -1), products.transpose(0, 1))  # (tiles, 16, K)
        out = x.new_empty(batch, rows, 4, columns, 4, len(self.bias))
        torch.add(blocks.view(batch, rows, columns, 4, 4, -1).transpose(2, 3), self.bias, out=out)
        return out.view(batch, 4 * rows, 4 * columns, -1)[:, :height, :width].contiguous()
