"""Learning the image-text match from a captioner's training pairs."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sdrsic.metrics.recall import recalls
from sdrsic.models.base import Schedule
from sdrsic.models.match import Match
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask, fold

SCHEDULE = Schedule(batch_size=256, learning_rate=0.002, anneal=True)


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


def fit_match(task: CaptionTask, match: Match, epochs: int, turn: Turn) -> None:
    steps = {"epochs": epochs, "min_steps": task.captioner.settings.min_steps // 2}
    fit(MatchTask(task, match), SCHEDULE.model_copy(update=steps), turn)
