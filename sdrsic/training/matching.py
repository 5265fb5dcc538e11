"""Learning the image-text match from a captioner's training pairs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sdrsic.decoding.speedups import accelerated
from sdrsic.metrics.recall import recalls
from sdrsic.models.base import Schedule
from sdrsic.models.match import Match
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask, fold
from sdrsic.training.warm_start import Start

SCHEDULE = Schedule(batch_size=256, learning_rate=0.002, anneal=True)
WARM = SCHEDULE.model_copy(update={"learning_rate": 0.0005})


@dataclass
class MatchTask:
    base: CaptionTask
    model: Match

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        return self.base.batches(size, rng)

    def loss(self, rows: np.ndarray) -> Tensor:
        pairs = self.base.pairs
        return self.model(self.base.view().pooled(pairs.images[rows]), self.base.send(pairs.captions.padded(rows)))

    def words(self, rows: np.ndarray) -> float:
        return len(rows)

    def validate(self) -> dict[str, float]:
        features, pairs = self.base.val_features, fold(self.base.val, self.base.captioner.vocabulary)
        texts = self.model.texts(self.base.send(pairs.captions.padded(np.arange(len(pairs)))))
        fits = texts @ self.model.images(features.pooled(np.arange(len(features)))).T
        return {"val_mean_recall": recalls(fits.cpu().numpy(), pairs.images)["mean_recall"]}


def learn_match(task: CaptionTask, start: Start | None, turn: Turn) -> Match | None:
    """If the model's settings ask for one."""
    captioner, settings = task.captioner, task.captioner.settings
    if not settings.match:
        return None
    torch.manual_seed(turn.seed)
    match, schedule = accelerated(Match(captioner.width, len(captioner.vocabulary)), captioner.device), SCHEDULE
    if start and start.captioner.match:
        start.copy(start.captioner.match, match, captioner.vocabulary)
        schedule = WARM
    else:
        match.fit_statistics(map(task.features.pooled, task.features.blocks()))
    steps = {"epochs": settings.match, "min_steps": settings.min_steps // 4}
    fit(MatchTask(task, match), schedule.model_copy(update=steps), turn)
    return match
