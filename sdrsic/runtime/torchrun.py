"""Running a stage as several processes, under torchrun. The environment asks for it, so dvc.lock never knows."""

import logging
import os
import runpy
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import psutil

from sdrsic.runtime.devices import LAUNCHED, pick_device, rank, world
from sdrsic.runtime.errors import SdrsicError, exit_on_error

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
OPTIONS, PREFIX = "SDRSIC_TORCHRUN", "SDRSIC_LAUNCHER"
FAILURES = "_SDRSIC_FAILURES"  # a folder in which ranks leave their errors, for the process that launched them to tell
PATIENCE = timedelta(hours=12)  # the other ranks wait while the first one validates, or extracts a longer share


def launch(module: str, arguments: Sequence[str], variables: Mapping[str, str] | None = None) -> int:
    """Run ``python -m module`` on every rank, and return the exit status."""
    try:
        prefix, options = (shlex.split(os.environ.get(name, "")) for name in (PREFIX, OPTIONS))
    except ValueError as error:
        raise SdrsicError(f"{PREFIX} or {OPTIONS} cannot be read as arguments: {error}.") from None
    command = [*prefix, sys.executable, "-m", __name__, *options, "--module", module, *arguments]
    with subprocess.Popen(command, env={**os.environ, **(variables or {})}) as torchrun:
        try:
            return torchrun.wait()
        finally:
            torchrun.terminate()  # on an interruption; it then ends its ranks


def end_with(parent: int) -> None:
    """End this process when its parent does. A SIGKILL would otherwise leave it running, and holding its locks."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def started_by(command: str) -> int:
    """Return the process that ran this command, passing over a shell, which would outlive a SIGKILL of it."""
    for parent in psutil.Process().parents():
        with suppress(psutil.AccessDenied):
            if command not in " ".join(parent.cmdline()):
                return parent.pid
    return os.getppid()


@contextmanager
def process_group() -> Iterator[None]:
    """Join the other ranks: through NCCL on GPUs, and otherwise through gloo."""
    import torch
    import torch.distributed as dist

    end_with(int(os.environ[LAUNCHED]))
    device = pick_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif device.type != "cpu":
        raise SdrsicError(f"Several processes cannot share {device}. Unset {OPTIONS}, or set SDRSIC_DEVICE=cpu.")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield
    except RuntimeError as error:
        if "gloo" not in str(error) and not isinstance(error, dist.DistError):
            raise
        raise SdrsicError(f"Rank {rank()} lost touch with the others: {str(error).splitlines()[0]}") from None
    finally:
        dist.destroy_process_group()


def mean_over_ranks(value: "Tensor") -> float:
    if world() > 1:
        import torch.distributed as dist

        dist.all_reduce(value)
    return value.item() / world()


def from_first(compute: Callable[[], T]) -> T:
    """Compute on the first rank and tell the others, so that all take the same decisions."""
    result: list[T | None] = [compute() if rank() == 0 else None]
    if world() > 1:
        import torch.distributed as dist

        dist.broadcast_object_list(result)
    assert result[0] is not None
    return result[0]


def from_all(own: T) -> list[T]:
    """Return every rank's value, in the ranks' order."""
    values = [own] * world()
    if world() > 1:
        import torch.distributed as dist

        dist.all_gather_object(values, own)
    return values


def _torchrun() -> None:
    """Run torchrun, without its own report of a rank that has already printed why it failed."""
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    end_with(os.getppid())
    os.environ[LAUNCHED] = str(os.getpid())
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    try:
        runpy.run_module("torch.distributed.run", run_name="__main__")
    except ChildFailedError:
        if FAILURES in os.environ and any(Path(os.environ[FAILURES]).glob("*.failure")):
            raise SystemExit(1) from None
        raise SdrsicError("A rank failed or was killed. Finished work is kept.") from None
    except Exception as error:  # a signal, or machines that do not meet
        raise SdrsicError(f"torchrun stopped: {error}") from None


if __name__ == "__main__":
    with exit_on_error():
        _torchrun()
