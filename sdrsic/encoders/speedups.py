"""A network rearranged for inference: the same function of its images, within rounding, in less time.

On a CPU, a transformer's weights are laid out once in the order in which oneDNN multiplies them, in bfloat16 or in
bytes. In a convnet, batch norms are folded into their convolutions, and tensors have their channels last. On a CPU,
some of a ResNet's 3×3 convolutions take Winograd's form (Lavin and Gray 2016), which gets an m×m tile of
outputs from (m + 2)² multiplications per pair of channels instead of 9m².
"""

import math
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

# m by channels, for ResNet's maps of 28, 14 and 7 pixels. With fewer channels the transforms cost what they save.
TILES = {128: 4, 256: 7, 512: 4}
POINTS = (0, 1, -1, 2, -1 / 2, -2, 1 / 2, 4)  # where the polynomials are evaluated; these keep rounding errors small
SPREAD = 32  # the channels over which a large one is spread
INPUT_LEVELS, WEIGHT_LEVELS = 127, 63  # either side of 0; without VNNI, larger products would overflow 16 bits
GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}  # transformers' names, and torch's for their approximations


def pack_layers(network: nn.Module, activation: str = "") -> None:
    """Swap in packed linear layers. Each feed-forward block's first one takes in its ``activation``, if it can."""
    for parent in list(network.modules()):
        if isinstance(parent, nn.MultiheadAttention):  # it reads its layer's weights itself
            continue
        children = dict(parent.named_children())
        after = next((name for name in ("activation_fn", "activation") if name in children), None)
        for name, layer in children.items():
            if type(layer) is nn.Linear:
                gelu = GELUS.get(activation) if after and name == "fc1" else None
                parent.set_submodule(name, PackedLinear(layer.weight.detach(), layer.bias, gelu))
                if after and gelu:
                    parent.set_submodule(after, nn.Identity())


class PackedLinear(nn.Module):
    """By the two operators that ``torch.compile`` would call, without its compiler or its minute of start-up."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None = None, spiky: bool = False) -> None:
        super().__init__()
        self.packed, self.bias = torch.ops.mkldnn._reorder_linear_weight(weight, 1024), bias
        self.weight = weight.new_empty(0)  # some models ask it for its type
        self.then = _followed_by(gelu)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, *self.then)


class Int8Linear:
    """A linear layer that oneDNN computes in bytes, for one image's tokens.

    A few of a transformer's channels are far larger than the rest, which would round to nothing. So the inputs and the
    weights are first turned alike by a Hadamard matrix, which spreads those channels and leaves the product as it is
    (Ashkboos et al. 2024). The inputs share one scale, unless they are ``spiky``: then each token has its own.
    """

    def __init__(self, weight: Tensor, bias: Tensor, gelu: str | None = None, spiky: bool = False) -> None:
        assert not (gelu and spiky)
        self.turn = _hadamard(math.gcd(weight.shape[1], SPREAD))
        weight = self._turned(weight)
        self.scales = _peaks(weight)[:, 0] / WEIGHT_LEVELS
        levels = weight.div_(self.scales[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.bias, self.then, self.spiky = bias, _followed_by(gelu), spiky

    def __call__(self, inputs: Tensor) -> Tensor:
        x = self._turned(inputs)
        steps = _peaks(x if self.spiky else x.view(1, -1)) / INPUT_LEVELS
        # Adding 2²³ rounds a float, and leaves the whole number in its low bits. Torch's own cast is far slower.
        levels = torch.addcmul(x.new_tensor(2.0**23 + 128), x, 1 / steps, out=x).view(torch.int32).to(torch.uint8)
        step, bias = (1.0, None) if self.spiky else (steps.item(), self.bias)
        out = torch.ops.onednn.qlinear_pointwise(
            levels, step, 128, self.packed, self.scales, self.zeros, bias, 1.0, 0, torch.float32, *self.then
        )
        return (torch.addcmul(self.bias, out, steps, out=out) if self.spiky else out).unflatten(0, inputs.shape[:-1])

    def _turned(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, len(self.turn)) @ self.turn).view(-1, x.shape[-1])


def _followed_by(gelu: str | None) -> tuple[str, list[float], str]:
    return ("gelu", [], gelu) if gelu else ("none", [], "")


def _peaks(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp(min=1e-12)


def _hadamard(size: int) -> Tensor:
    """Orthogonal, with all its entries of one size. ``size`` is a power of 2."""
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2)
    return reduce(torch.kron, [pair] * (size.bit_length() - 1), torch.ones(1, 1))


def one_by_one(see: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Give each of torch's threads whole images, in place of a share of every operation.

    No thread then waits for another, and an image's features depend neither on its batch nor on the number of threads.
    That matters with bytes, whose rounding turns the least difference into one of its own size.
    """

    def each(images: Tensor) -> tuple[Tensor, Tensor]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with ThreadPoolExecutor(threads) as pool:
                first, second = zip(*pool.map(see, images.split(1)), strict=True)
        finally:
            torch.set_num_threads(threads)
        return torch.cat(first), torch.cat(second)

    return each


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
    """In these networks, a batch norm that is declared just after a convolution is applied just after it."""
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.set_submodule(first, fuse_conv_bn_eval(convolution, norm).requires_grad_(False))
                parent.set_submodule(second, nn.Identity())


class Winograd(nn.Module):
    """A 3×3 convolution with a stride and padding of 1: Toom-Cook's product of polynomials, transposed."""

    @staticmethod
    def suits(convolution: nn.Conv2d) -> bool:
        return (convolution.kernel_size, convolution.stride) == ((3, 3), (1, 1)) and convolution.in_channels in TILES

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.tile = tile = TILES[convolution.in_channels]
        self.bias = convolution.get_parameter("bias")
        self.spread = _evaluation(tile + 2, tile + 2).inverse().T.float().contiguous()
        self.gather = _evaluation(tile + 2, tile).T.float().contiguous()
        taps = convolution.weight.permute(2, 3, 1, 0).flatten(0, 1)  # (9, C, K)
        self.weight = (_evaluation(tile + 2, 3).float() @ taps.flatten(1)).unflatten(1, taps.shape[1:])

    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), m = x.shape, self.tile
        rows, columns = -(-height // m), -(-width // m)
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, m * columns + 1 - width, 1, m * rows + 1 - height))
        tiles = padded.unfold(1, m + 2, m).unfold(2, m + 2, m).movedim(3, 5).reshape(-1, (m + 2) ** 2, channels)
        spread = torch.bmm(self.spread.expand(len(tiles), -1, -1), tiles)
        products = torch.bmm(spread.transpose(0, 1), self.weight)  # ((m + 2)², tiles, K)
        blocks = torch.bmm(self.gather.expand(len(tiles), -1, -1), products.transpose(0, 1))  # (tiles, m², K)
        out = x.new_empty(batch, rows, m, columns, m, len(self.bias))
        torch.add(blocks.view(batch, rows, columns, m, m, -1).transpose(2, 3), self.bias, out=out)
        return out.view(batch, m * rows, m * columns, -1)[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _evaluation(points: int, coefficients: int) -> Tensor:
    """The matrix that evaluates a polynomial of two variables on a grid of POINTS, the last being infinity."""
    finite = torch.vander(torch.tensor(POINTS[: points - 1], dtype=torch.float64), coefficients, increasing=True)
    along_one_axis = torch.cat([finite, torch.eye(coefficients)[-1:]])
    return torch.kron(along_one_axis, along_one_axis)
