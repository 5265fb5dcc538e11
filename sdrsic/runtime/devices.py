"""What depends on the machine: device, workers, memory, progress.

These come from environment variables and not from params.yaml, so they never enter dvc.lock
and a laptop accepts the features that a GPU made.
"""

import ctypes
import os
import platform
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    import numpy as np
    import torch

LAUNCHED = "_SDRSIC_LAUNCHED"  # our own torchrun's process id, in its ranks; a cluster may set RANK for any job


def setting(name: str, default: int, minimum: int = 1) -> int:
    """Read a whole number from the environment."""
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < minimum:
        raise SdrsicError(f"{name} is {text!r}: it should be a whole number, at least {minimum}.")
    return int(text)


def rank() -> int:
    return int(os.environ["RANK"]) if LAUNCHED in os.environ else 0


def world() -> int:
    """Return how many processes share this stage."""
    return int(os.environ["WORLD_SIZE"]) if LAUNCHED in os.environ else 1


def go_on_alone() -> None:
    """Wait for all the ranks, and end all but the first, which writes the outputs."""
    if world() > 1:
        import torch.distributed

        torch.distributed.barrier()
        if rank():
            raise SystemExit(0)


def workers() -> int:
    """Return how many threads read and decode files."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return setting("SDRSIC_WORKERS", min(cores, 16))


def memory_budget() -> int:
    """Return the most bytes of features to hold in main memory. Larger files are streamed."""
    return setting("SDRSIC_MEMORY_MB", 2048, minimum=0) << 20


def pick_device(name: str | None = None) -> "torch.device":
    """Return the named device, or else that of SDRSIC_DEVICE, or else the first of CUDA, MPS and the CPU."""
    import torch

    present = ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    name = name or os.environ.get("SDRSIC_DEVICE") or present[0]
    if name == "cuda" and LAUNCHED in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    if name not in present + [f"cuda:{index}" for index in range(torch.cuda.device_count())]:
        raise SdrsicError(f"This machine has no device {name!r}. Set SDRSIC_DEVICE to one of: {', '.join(present)}.")
    if name.startswith("cuda") and wants_float32():
        torch.backends.cudnn.allow_tf32 = False  # or convolutions and LSTMs would keep 10 bits of each factor
    return torch.device(name)


def stage_device() -> "torch.device":
    """Return the device, set up so that a rerun gives the same bytes. Only stages may bind their process so.

    Torch warns of an operation that has no repeatable kernel, as one in a user's own decoder may.
    """
    import torch

    if (device := pick_device()).type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return device


def wants_float32() -> bool:
    return bool(setting("SDRSIC_FLOAT32", 0, minimum=0))


def has_bfloat16(device: "torch.device | None" = None) -> bool:
    """Tell whether the device, by default the CPU, has fast bfloat16 products and SDRSIC_FLOAT32 allows them."""
    import torch

    if device is None or device.type == "cpu":
        able = torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    else:
        able = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return able and not wants_float32()


def to_device(array: "np.ndarray", device: "torch.device") -> "torch.Tensor":
    """Send an array to the device. CUDA copies from pinned memory, so the host does not wait."""
    import torch

    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def to_busy_device(array: "np.ndarray", device: "torch.device") -> "torch.Tensor":
    """Send an array to the device at once, without waiting for the work that a GPU has queued."""
    import torch

    if device.type != "cuda":
        return to_device(array, device)
    with torch.cuda.stream(stream := _copy_stream(device)):
        sent = to_device(array, device)
    stream.synchronize()
    sent.record_stream(torch.cuda.current_stream(device))
    return sent


@cache
def _copy_stream(device: "torch.device") -> "torch.cuda.Stream":
    import torch

    return torch.cuda.Stream(device)


def from_device(tensor: "torch.Tensor") -> Callable[[], "np.ndarray"]:
    """Queue a copy to main memory, and return a function that waits for that copy but for no later work."""
    import torch

    if not tensor.is_cuda:
        return tensor.cpu().numpy
    copy, arrival = tensor.to("cpu", non_blocking=True), torch.cuda.current_stream(tensor.device).record_event()

    def arrived() -> "np.ndarray":
        arrival.synchronize()
        return copy.numpy()

    return arrived


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks. Otherwise each large tensor is mapped, and its pages faulted, anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 256 << 20)
        libc.mallopt(trim_threshold, 512 << 20)
