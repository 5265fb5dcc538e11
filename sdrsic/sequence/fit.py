"""The fit loop: selection on validation, learning-rate decay, early stopping and resuming."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sdrsic.core.errors import SdrsicError
from sdrsic.core.files import atomic
from sdrsic.core.params import Settings
from sdrsic.runtime import clock, progress, say


class Schedule(Settings):
    """How a model is optimised. The defaults are the SD-RSIC paper's, where it gives one."""

    epochs: int = Field(default=40, ge=1)
    batch_size: int = Field(default=100, ge=1)
    optimizer: Literal["adam", "adagrad"] = "adam"
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    decay: float = Field(default=0.8, gt=0, le=1)
    decay_patience: int = Field(default=8, ge=1)
    stop_patience: int = Field(default=12, ge=1)
    clip_norm: float = Field(default=5.0, gt=0)


class Task(Protocol):
    """A model with its data."""

    @property
    def model(self) -> nn.Module:
        """Everything that is learnt."""

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """One epoch, as arrays of example numbers."""

    def loss(self, rows: np.ndarray) -> Tensor:
        """The mean loss per word of these examples."""

    def validate(self) -> dict[str, float]:
        """Validation scores. The first one, higher being better, selects the epoch."""


@dataclass
class History:
    """One row per epoch, and the epoch whose weights were kept."""

    rows: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float = -math.inf

    @property
    def epochs_without_gain(self) -> int:
        return len(self.rows) - self.best_epoch


def make_optimizer(model: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    if schedule.optimizer == "adagrad":
        return torch.optim.Adagrad(model.parameters(), schedule.learning_rate, initial_accumulator_value=0.1)
    return torch.optim.Adam(model.parameters(), schedule.learning_rate, fused=True)


def train_epoch(
    task: Task, optimizer: torch.optim.Optimizer, batches: Sequence[np.ndarray], clip_norm: float, label: str
) -> float:
    """Take one step per batch and return the mean loss, which is the only value read back from the device."""
    task.model.train()
    parameters = list(task.model.parameters())
    total = torch.zeros((), device=parameters[0].device)
    with progress(label, len(batches)) as advance:
        for rows in batches:
            loss = task.loss(rows)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, clip_norm, foreach=total.device.type != "mps")
            optimizer.step()
            total += loss.detach()
            advance(1)
    return total.item() / len(batches)


def fit(task: Task, schedule: Schedule, seed: int, label: str, checkpoint: Path | None = None) -> History:
    """Train, and leave the model in evaluation mode with the weights of its best epoch.

    The run is saved to ``checkpoint`` after each epoch and resumes from it. Every epoch is seeded by its number,
    so a resumed run equals an unbroken one.
    """
    model, history = task.model, History()
    optimizer = make_optimizer(model, schedule)
    best: dict[str, Tensor] = {}
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        history, best = History(**saved["history"]), saved["best"]
        say(f"{label}: resuming after epoch {len(history.rows)}")

    while len(history.rows) < schedule.epochs and history.epochs_without_gain < schedule.stop_patience:
        epoch, start = len(history.rows) + 1, time.monotonic()
        heading = f"{label}, epoch {epoch}/{schedule.epochs}"
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(1 << 62)))
        loss = train_epoch(task, optimizer, task.batches(schedule.batch_size, rng), schedule.clip_norm, heading)
        if not math.isfinite(loss):
            raise SdrsicError(f"{heading}: the loss is {loss}. Lower learning_rate in params.yaml.")
        model.eval()
        with torch.no_grad():
            scores = task.validate()

        row = {"loss": loss, **scores, "learning_rate": optimizer.param_groups[0]["lr"]}
        history.rows.append({"epoch": epoch} | {name: float(f"{value:.5g}") for name, value in row.items()})
        name, score = next(iter(scores.items()))
        if score > history.best_score:
            history.best_epoch, history.best_score = epoch, score
            best = {key: value.detach().clone() for key, value in model.state_dict().items()}
        elif history.epochs_without_gain % schedule.decay_patience == 0:
            optimizer.param_groups[0]["lr"] *= schedule.decay
        if checkpoint:
            with atomic(checkpoint) as scratch:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(state | {"history": vars(history), "best": best}, scratch)
        left = clock((time.monotonic() - start) * (schedule.epochs - epoch))
        mark = " (best)" if history.best_epoch == epoch else ""
        say(f"{heading}: loss {loss:.3f}, {name} {score:.1f}{mark}, at most {left} left")

    model.load_state_dict(best)
    model.eval()
    return history
