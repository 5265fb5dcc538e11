"""Timing rivals in turns, so that whatever else the machine does falls on all of them alike."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from sdrsic.runtime.progress import progress

Work = Callable[[], float]  # does some work and says how much, in epochs, images or pairs


def race(label: str, rounds: int, rivals: Mapping[str, Work], warm_up: bool = True) -> dict[str, float]:
    """Return each rival's median seconds per unit of work. By default, a first round warms up and does not count."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    with progress(label, rounds + warm_up) as advance:
        for _ in range(rounds + warm_up):
            for name, work in rivals.items():
                start = time.perf_counter()
                amount = work()
                seconds[name].append((time.perf_counter() - start) / amount)
            advance(1)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}


def once(function: Callable[[], object], amount: float = 1) -> Work:
    """Return work that calls the function once, and counts as ``amount`` units."""

    def work() -> float:
        function()
        return amount

    return work


def matrix_products(device: torch.device, size: int = 1536) -> Work:
    """Return work whose unit is a GFLOP of large float32 matrix products, which shows the machine's limit."""
    left, right = torch.randn(2, size, size, device=device)
    return once(lambda: [(left @ right)[0, 0].item() for _ in range(3)], 3 * 2 * size**3 / 1e9)


def gflop(work: Work) -> float:
    """Count the GFLOP of matrix products and convolutions that one unit of this work executes."""

    def in_place(_: Any, left: torch.Size, right: torch.Size, **__: Any) -> int:
        return 2 * left[0] * left[1] * right[1]

    def attention(queries: torch.Size, keys: torch.Size, *_: Any, **__: Any) -> int:
        return 4 * math.prod(queries) * keys[-2]

    aten = torch.ops.aten
    formulas: dict[object, Callable[..., int]] = {
        aten.addmm_: in_place,
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        amount = work()
    return counter.get_total_flops() / 1e9 / amount
