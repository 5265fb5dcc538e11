"""One step of training, shared among the ranks of a launch. With a single process these do nothing."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
import torch.distributed as dist
from torch import Tensor, nn

from sdrsic.runtime.devices import rank, world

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
