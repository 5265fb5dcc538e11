"""Describing the machine that a measurement was made on, and rounding its figures."""

import platform
import re
from pathlib import Path
from typing import Any

import torch

from sdrsic.runtime.devices import pick_device


def describe_machine() -> dict[str, Any]:
    info, device = Path("/proc/cpuinfo"), pick_device()
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "processor": named[1] if named else platform.machine(),
        "threads": torch.get_num_threads(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "torch": torch.__version__.partition("+")[0],
    }


def rounded(value: Any) -> Any:
    """Round each float to four significant digits. A cosine keeps nine decimals, to show its distance from 1."""
    if isinstance(value, dict):
        return {key: round(item, 9) if key.endswith("cosine") else rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value
