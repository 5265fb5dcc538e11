"""Running a stage as several processes, under torchrun. The environment asks for it, so dvc.lock never knows."""

import logging
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from sdrsic.core.errors import SdrsicError, exit_on_error
from sdrsic.runtime import LAUNCHED, pick_device, rank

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
