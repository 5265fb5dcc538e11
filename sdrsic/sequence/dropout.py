"""Dropout whose mask is cheap on a CPU, where torch's takes a twentieth of a training step."""

import torch
from torch import Tensor, nn

LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """Cuts each 64-bit random number into four draws, so ``p`` is rounded down to a multiple of 1/65,536."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.device.type != "cpu":
            return super().forward(input)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape)
        dropped = int(self.p * LEVELS)
        return input * (draws >= dropped - LEVELS // 2).to(input.dtype).mul_(LEVELS / (LEVELS - dropped))
