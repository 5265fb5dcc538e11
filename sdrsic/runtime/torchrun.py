"""Running a stage as several processes, under torchrun. The environment asks for it, so dvc.lock never knows."""

import logging
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol, TypeVar

import numpy as np
import torch.distributed as dist
from torch import Tensor, nn

from sdrsic.runtime.devices import LAUNCHED, pick_device, rank, world
from sdrsic.runtime.errors import SdrsicError, exit_on_error

OPTIONS, PREFIX = "SDRSIC_TORCHRUN", "SDRSIC_LAUNCHER"
PATIENCE = timedelta(hours=12)  # the other ranks wait while the first one validates, or extracts a longer share


def launch(module: str, arguments: Sequence[str]) -> int:
    """Run ``python -m module`` on every rank, and return the exit status."""
    try:
        prefix, options = (shlex.split(os.environ.get(name, "")) for name in (PREFIX, OPTIONS))
    except ValueError as error:
        raise SdrsicError(f"{PREFIX} or {OPTIONS} cannot be read as arguments: {error}.") from None
    command = [*prefix, sys.executable, "-m", __name__, *options, "--module", module, *arguments]
    with subprocess.Popen(command) as torchrun:
        try:
            return torchrun.wait()
        finally:
            torchrun.terminate()  # on an interruption; it then ends its ranks


def _end_with(parent: int) -> None:
    """torchrun starts each rank in a session of its own, which a SIGKILL of the job would not reach."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


@contextmanager
def process_group() -> Iterator[None]:
    """Join the other ranks: through NCCL on GPUs, and otherwise through gloo."""
    import torch
    import torch.distributed as dist

    threading.Thread(target=_end_with, args=[int(os.environ[LAUNCHED])], daemon=True).start()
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


def _torchrun() -> None:
    """torchrun itself, except that a rank's own message is the last word on its failure."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import parse_args, run

    os.environ[LAUNCHED] = str(os.getpid())
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    try:
        run(parse_args(sys.argv[1:]))
    except SignalException as error:
        raise SystemExit(128 + error.sigval) from None
    except ChildFailedError as error:
        first, failure = error.get_first_failure()
        raise SdrsicError(f"Rank {first} ended with status {failure.exitcode}. Finished work is kept.") from None


if __name__ == "__main__":
    with exit_on_error():
        _torchrun()


# One step of training, shared among the ranks of a launch. With a single process these do nothing.

T = TypeVar("T")
Loss = Callable[[np.ndarray], Tensor]


class Learner(Protocol):
    @property
    def model(self) -> nn.Module:
        """Everything that is learnt."""

    def loss(self, rows: np.ndarray) -> Tensor:
        """The mean loss per word of these examples."""

    def words(self, rows: np.ndarray) -> float:
        """How many words that mean is over."""


class _Forward(nn.Module):
    def __init__(self, task: Learner) -> None:
        super().__init__()
        self.model, self.forward = task.model, task.loss


def shared_loss(task: Learner) -> Loss:
    """Each rank takes a part of the same batch, so that the gradient is the one that a single process would find.

    DistributedDataParallel averages over ranks, so each part is weighted by its words.
    """
    if world() == 1:
        return task.loss
    # A part may have no word of some cluster of the summarizer's softmax.
    network = nn.parallel.DistributedDataParallel(_Forward(task), find_unused_parameters=True)

    def loss(rows: np.ndarray) -> Tensor:
        own = rows[rank() :: world()]
        if not len(own):  # it must still join the exchange of gradients
            return network(rows[:1]) * 0
        return network(own) * (world() * task.words(own) / task.words(rows))

    return loss


def mean_over_ranks(value: Tensor) -> float:
    if world() > 1:
        dist.all_reduce(value)
    return value.item() / world()


def from_first(compute: Callable[[], T]) -> T:
    """Compute on the first rank and tell the others, so that all take the same decisions."""
    result: list[T | None] = [compute() if rank() == 0 else None]
    if world() > 1:
        dist.broadcast_object_list(result)
    assert result[0] is not None
    return result[0]
