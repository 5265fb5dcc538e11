"""A network rearranged for inference: the same function of its images, within rounding, in less time.

In bfloat16 on a CPU, a transformer's weights are laid out once in the order in which oneDNN multiplies them, and not at
each product. In a convnet, batch norms are folded into their convolutions, and tensors have their channels last. On a
CPU, some of a ResNet's 3×3 convolutions take Winograd's form (Lavin and Gray 2016), which gets an m×m tile of
outputs from (m + 2)² multiplications per pair of channels instead of 9m².
"""

import platform
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

# m by channels, for ResNet's maps of 28, 14 and 7 pixels. With fewer channels the transforms cost what they save.
TILES = {128: 4, 256: 7, 512: 4}
POINTS = (0, 1, -1, 2, -1 / 2, -2, 1 / 2, 4)  # where the polynomials are evaluated; these keep rounding errors small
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
                parent.set_submodule(name, PackedLinear(layer, gelu))
                if after and gelu:
                    parent.set_submodule(after, nn.Identity())


class PackedLinear(nn.Module):
    """By the two operators that ``torch.compile`` would call, without its compiler or its minute of start-up."""

    def __init__(self, layer: nn.Linear, gelu: str | None) -> None:
        super().__init__()
        self.packed, self.bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 1024), layer.bias
        self.weight = layer.weight.new_empty(0)  # some models ask it for its type
        self.then: tuple[str, list[float], str] = ("gelu", [], gelu) if gelu else ("none", [], "")

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, *self.then)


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
