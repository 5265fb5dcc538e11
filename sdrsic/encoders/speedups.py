"""A network rearranged for inference: the same function of its images, within rounding, in less time.

In a convnet, batch norms are folded into their convolutions, and tensors have their channels last. On a CPU, some of a
ResNet's 3×3 convolutions take Winograd's form (Lavin and Gray 2016), which gets an m×m tile of outputs from (m + 2)²
multiplications per pair of channels instead of 9m².
"""

import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

# The tile's side m for each number of channels, which ResNet has on maps of 28, 14 and 7 pixels. With fewer channels,
# the transforms cost as much as they save.
TILES = {128: 4, 256: 7, 512: 4}
POINTS = (0, 1, -1, 2, -1 / 2, -2, 1 / 2, 4)  # where the polynomials are evaluated; these keep rounding errors small
AT_ONCE = 4  # the most images that a thread takes: with more, a layer's outputs leave its core's cache


def by_threads(network: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Give each of torch's threads whole images, in place of a share of every operation, so none waits for another."""

    def run(images: Tensor) -> tuple[Tensor, Tensor]:
        threads = torch.get_num_threads()
        if len(images) < threads:
            return network(images)
        with ThreadPoolExecutor(threads, initializer=_use_one_core, initargs=(threads,)) as pool:
            pooled, maps = zip(*pool.map(network, images.split(min(AT_ONCE, len(images) // threads))), strict=True)
        return torch.cat(pooled), torch.cat(maps)

    return run


def _use_one_core(usual: int) -> None:
    """Make torch use one core in the calling thread alone.

    torch's setting applies to the thread that sets it, and to every thread that first uses torch after that. So a
    short-lived thread puts the ``usual`` number back for those.
    """
    torch.get_num_threads()  # a thread's first use of torch would overwrite its setting
    torch.set_num_threads(1)
    with ThreadPoolExecutor(1) as other:
        other.submit(torch.set_num_threads, usual).result()


def speed_up(network: nn.Module, device: torch.device) -> nn.Module:
    """Change one of torchvision's networks in place, which spares a copy of its weights."""
    from torchvision.models import ResNet

    _fold_norms(network)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if isinstance(network, ResNet) and device.type == "cpu" and platform.machine() in ("x86_64", "AMD64"):
        for name, layer in list(network.named_modules()):
            if isinstance(layer, nn.Conv2d) and Winograd.suits(layer):
                network.set_submodule(name, Winograd(layer))
    return network


def _fold_norms(network: nn.Module) -> None:
    """Fold each batch norm into the convolution before it.

    This relies on torchvision's networks, which apply those two layers in the order in which they declare them.
    """
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.set_submodule(first, fuse_conv_bn_eval(convolution, norm).requires_grad_(False))
                parent.set_submodule(second, nn.Identity())


class Winograd(nn.Module):
    """This computes a 3×3 convolution of stride and padding 1, as a transposed Toom-Cook product of polynomials."""

    @staticmethod
    def suits(convolution: nn.Conv2d) -> bool:
        return (convolution.kernel_size, convolution.stride) == ((3, 3), (1, 1)) and convolution.in_channels in TILES

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.tile = tile = TILES[convolution.in_channels]
        self.bias = convolution.get_parameter("bias")
        self.input_transform = _evaluation(tile + 2, tile + 2).inverse().T.float().contiguous()
        self.output_transform = _evaluation(tile + 2, tile).T.float().contiguous()
        taps = convolution.weight.permute(2, 3, 1, 0).flatten(0, 1)  # (9, C, K)
        self.weight = (_evaluation(tile + 2, 3).float() @ taps.flatten(1)).unflatten(1, taps.shape[1:])

    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), m = x.shape, self.tile
        rows, columns = -(-height // m), -(-width // m)
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, m * columns + 1 - width, 1, m * rows + 1 - height))
        tiles = padded.unfold(1, m + 2, m).unfold(2, m + 2, m).movedim(3, 5).reshape(-1, (m + 2) ** 2, channels)
        transformed = torch.bmm(self.input_transform.expand(len(tiles), -1, -1), tiles)
        products = torch.bmm(transformed.transpose(0, 1), self.weight)  # ((m + 2)², tiles, K)
        # (tiles, m², K)
        blocks = torch.bmm(self.output_transform.expand(len(tiles), -1, -1), products.transpose(0, 1))
        out = x.new_empty(batch, rows, m, columns, m, len(self.bias))
        torch.add(blocks.view(batch, rows, columns, m, m, -1).transpose(2, 3), self.bias, out=out)
        return out.view(batch, m * rows, m * columns, -1)[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _evaluation(points: int, coefficients: int) -> Tensor:
    """Return the matrix that evaluates a polynomial of two variables on a grid of POINTS, the last being infinity."""
    finite = torch.vander(torch.tensor(POINTS[: points - 1], dtype=torch.float64), coefficients, increasing=True)
    along_one_axis = torch.cat([finite, torch.eye(coefficients)[-1:]])
    return torch.kron(along_one_axis, along_one_axis)
