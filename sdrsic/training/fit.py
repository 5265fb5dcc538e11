"""One loop fits every network. It selects an epoch on validation, lowers the learning rate, stops early and resumes."""

import io
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.formats.curves import Recorder, record_nothing
from sdrsic.models.base import Schedule
from sdrsic.runtime.devices import has_bfloat16, rank, world
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_bytes
from sdrsic.runtime.progress import TRAINING, clock, log, progress, report_share, wording
from sdrsic.runtime.torchrun import from_first, mean_over_ranks

STRETCH = 300  # steps between checkpoints within an epoch
WARM_UP = 0.05  # the share of an annealed run's steps over which its learning rate rises

Loss = Callable[[np.ndarray], Tensor]


class Task(Protocol):
    """A task gives the loop a model together with its data."""

    @property
    def model(self) -> nn.Module:
        """Return the module that holds everything that is learnt."""

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """Return one epoch, as arrays of example numbers."""

    @property
    def loss(self) -> Loss:
        """Return the function that gives the mean loss per word of some examples."""

    def words(self, rows: np.ndarray) -> float:
        """Return how many words that mean is over."""

    @property
    def validate(self) -> Callable[[], dict[str, float]]:
        """Return the function that gives the validation scores. The epoch with the highest first score is kept."""


class Turn(NamedTuple):
    """A turn is one call of ``fit``, which trains a model or one member of an ensemble."""

    seed: int
    label: str
    checkpoint: Path | None = None
    member: int = 0
    members: int = 1
    record: Recorder = record_nothing  # it is given each epoch's row, for the curves

    def phase(self, name: str) -> "Turn":
        """Return a further call for the same model, with a checkpoint of its own."""
        checkpoint = self.checkpoint and self.checkpoint.with_stem(f"{self.checkpoint.stem}-{name}")
        return self._replace(label=f"{self.label}, {name}", checkpoint=checkpoint)


@dataclass
class History:
    """This holds a row for each epoch, the epoch whose weights were kept, and how far the next epoch has come."""

    rows: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float = -math.inf
    steps: int = 0
    loss: float = 0  # summed over those steps

    @property
    def epochs_without_gain(self) -> int:
        return len(self.rows) - self.best_epoch

    def then(self, later: "History") -> "History":
        """Return this history followed by a later phase's, whose epochs are numbered on from these.

        A later phase whose best epoch is 0 has kept the weights that it was given.
        """
        done = len(self.rows)
        rows = self.rows + [row | {"epoch": done + row["epoch"]} for row in later.rows if row["epoch"]]
        if not later.best_epoch:
            return History(rows, self.best_epoch, self.best_score)
        return History(rows, done + later.best_epoch, later.best_score)


@dataclass
class Checkpoint:
    """A checkpoint holds all that a run needs in order to resume, and keeps it in a file."""

    path: Path | None
    model: nn.Module
    optimizer: torch.optim.Optimizer
    history: History = field(default_factory=History)
    best: dict[str, Tensor] = field(default_factory=dict)

    def save(self) -> None:
        if self.path and rank() == 0:
            state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "best": self.best}
            content = io.BytesIO()  # torch would report a full disk as a bare RuntimeError
            torch.save(state | {"history": vars(self.history), "random": torch.get_rng_state()}, content)
            write_bytes(self.path, content.getbuffer())

    def load(self) -> bool:
        if not self.path or not self.path.exists():
            return False
        saved = torch.load(self.path, map_location="cpu", weights_only=True)
        self.model.load_state_dict(saved["model"])
        self.optimizer.load_state_dict(saved["optimizer"])
        self.history, self.best = History(**saved["history"]), saved["best"]
        torch.set_rng_state(saved["random"])  # for whatever is made after a finished run
        return True


def make_optimizer(model: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    if schedule.optimizer == "adagrad":
        return torch.optim.Adagrad(model.parameters(), schedule.learning_rate, initial_accumulator_value=0.1)
    return torch.optim.Adam(model.parameters(), schedule.learning_rate, fused=True)


class _Forward(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self.forward = task.model, task.loss


def shared_loss(task: Task) -> Loss:
    """Return a loss that splits each batch among the ranks, and has the gradient that a single process would find.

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


@contextmanager
def _quick_products() -> Iterator[None]:
    """Have a CPU round the factors of large products to bfloat16, if it can. Weights and sums stay in float32."""
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    products.fp32_precision = "bf16" if has_bfloat16() else before
    try:
        yield
    finally:
        products.fp32_precision = before


def take_steps(
    model: nn.Module, loss: Loss, optimizer: torch.optim.Optimizer, batches: Iterable[np.ndarray], clip_norm: float
) -> float:
    """Take one step per batch and return the sum of the losses, which is the only value read back from the device."""
    model.train()
    parameters = list(model.parameters())
    total = torch.zeros((), device=parameters[0].device)
    for rows in batches:
        optimizer.zero_grad()
        with _quick_products():
            value = loss(rows)
            value.backward()
        nn.utils.clip_grad_norm_(parameters, clip_norm, foreach=total.device.type != "mps")
        optimizer.step()
        total += value.detach()
    return mean_over_ranks(total)


def _annealed(done: float) -> float:
    """Return the learning rate's factor after this share of the steps. It rises linearly to 1, and then falls to 0."""
    return min(done / WARM_UP, (1 - done) / (1 - WARM_UP))


def _finish_epoch(task: Task, loss: Loss, run: Checkpoint, schedule: Schedule, seed: int, heading: str) -> float:
    """Train on what is left of the epoch, and return its mean loss."""
    history = run.history
    rng = np.random.default_rng([seed, len(history.rows) + 1])
    first_seed, batches = int(rng.integers(1 << 62)), list(task.batches(schedule.batch_size, rng))
    while len(batches) * schedule.epochs < schedule.min_steps:
        batches += task.batches(schedule.batch_size, rng)
    with progress(heading, len(batches) - history.steps) as advance:

        def counted(start: int) -> Iterator[np.ndarray]:
            for step, rows in enumerate(batches[start : start + STRETCH], start):
                if schedule.anneal:
                    done = (len(history.rows) + (step + 0.5) / len(batches)) / schedule.epochs
                    run.optimizer.param_groups[0]["lr"] = schedule.learning_rate * _annealed(done)
                yield rows
                advance(1)

        for start in range(history.steps, len(batches), STRETCH):
            torch.manual_seed(first_seed + start * world() + rank())
            history.loss += take_steps(run.model, loss, run.optimizer, counted(start), schedule.clip_norm)
            if not math.isfinite(history.loss):
                raise SdrsicError(f"{heading}: the loss is {history.loss}. Lower learning_rate in params.yaml.")
            history.steps = start + STRETCH
            if history.steps < len(batches):
                run.save()
    mean, history.steps, history.loss = history.loss / len(batches), 0, 0
    return mean


def row_of(epoch: int, loss: float, scores: dict[str, float], learning_rate: float) -> dict[str, float]:
    row = {"loss": loss, **scores, "learning_rate": learning_rate}
    return {"epoch": epoch} | {name: float(f"{value:.5g}") for name, value in row.items()}


def fit(task: Task, schedule: Schedule, turn: Turn) -> History:
    """Train, and leave the model in evaluation mode with the weights of its best epoch, or its last if annealed.

    The run is saved to its checkpoint after each epoch and each stretch within one, and resumes from it. Every
    stretch is seeded by its place, so a resumed run equals an unbroken one.
    """
    model, label = task.model, turn.label
    run = Checkpoint(turn.checkpoint, model, make_optimizer(model, schedule))
    if run.load():
        log(f"{label}: resuming after epoch {len(run.history.rows)} and {run.history.steps} steps")
    history, rates, step_loss = run.history, run.optimizer.param_groups[0], shared_loss(task)
    for row in history.rows:  # DVC deletes the curves before it runs a stage again
        turn.record(row, turn.member)

    while len(history.rows) < schedule.epochs and history.epochs_without_gain < schedule.stop_patience:
        epoch, start = len(history.rows) + 1, time.monotonic()
        report_share(TRAINING, (turn.member + (epoch - 1) / schedule.epochs) / turn.members)
        heading = wording(f"{label}, epoch {epoch}/{schedule.epochs}")
        loss = _finish_epoch(task, step_loss, run, schedule, turn.seed, heading)
        model.eval()
        with torch.no_grad():
            scores = from_first(task.validate)

        history.rows.append(row_of(epoch, loss, scores, rates["lr"]))
        name, score = next(iter(scores.items()))
        if score > history.best_score or schedule.anneal:
            history.best_epoch, history.best_score = epoch, score
            run.best = {key: value.detach().clone() for key, value in model.state_dict().items()}
        elif history.epochs_without_gain % schedule.decay_patience == 0:
            rates["lr"] *= schedule.decay
        run.save()
        turn.record(history.rows[-1], turn.member)
        left = clock((time.monotonic() - start) * ((turn.members - turn.member) * schedule.epochs - epoch))
        mark = " (best)" if history.best_epoch == epoch and not schedule.anneal else ""
        log(f"{heading}: loss {loss:.3f}, {name} {score:.1f}{mark}, at most {left} left")

    model.load_state_dict(run.best)
    model.eval()
    return history
