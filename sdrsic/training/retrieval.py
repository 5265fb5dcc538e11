"""Fitting a retrieval model, and choosing on validation as for the decoders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.captioners.interface import ModelSettings
from sdrsic.captioners.retrieval.captioner import RetrievalCaptioner
from sdrsic.captioners.retrieval.interface import Mapped
from sdrsic.captioners.retrieval.nearest import Nearest, NearestSettings
from sdrsic.formats.dataset import read_captions
from sdrsic.formats.features import Features
from sdrsic.metrics.cider import Cider
from sdrsic.sequence.fit import History, fit
from sdrsic.training.task import selecting_images


@dataclass
class RetrievalTask:
    """Its examples are the training images."""

    captioner: RetrievalCaptioner
    features: Features
    val_features: Features
    val_cider: Cider

    @classmethod
    def load(cls, settings: ModelSettings, tokens: Path, feature_file: Path, seed: int, device: torch.device) -> Self:
        train = {name: texts for name, texts in read_captions(tokens / "train.json").items() if texts}
        val = selecting_images(read_captions(tokens / "val.json"), settings.min_distinct_captions)
        features, val_features = (Features(feature_file, list(split), device) for split in (train, val))
        torch.manual_seed(seed)
        captioner = RetrievalCaptioner(settings, list(train.values()), features.about, features.width, device)
        with torch.no_grad():
            captioner.retriever.fit_statistics(features[block] for block in features.blocks())
            captioner.retriever.prepare(seed)
            captioner.retriever.index()
        return cls(captioner, features, val_features, Cider(list(val.values())))

    @property
    def model(self) -> nn.Module:
        return self.captioner.retriever

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        return np.array_split(rng.permutation(len(self.features)), -(-len(self.features) // size))

    def loss(self, rows: np.ndarray) -> Tensor:
        assert isinstance(self.model, Mapped)
        return self.model.loss(self.features[rows], rows)

    def words(self, rows: np.ndarray) -> float:
        return len(rows)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        self.captioner.retriever.index()
        return {"val_cider": self.val_cider.score(list(self.captioner.caption_all(self.val_features)))}

    def fit(self, seed: int, label: str, checkpoint: Path | None = None) -> History:
        settings, retriever = self.captioner.settings, self.captioner.retriever
        if isinstance(retriever, Nearest) and isinstance(settings, NearestSettings):
            return self._choose_neighbours(retriever, settings.neighbours)
        history = fit(self, settings, seed, label, checkpoint)
        with torch.no_grad():
            retriever.index()
        return history

    def _choose_neighbours(self, nearest: Nearest, counts: list[int]) -> History:
        """A row for each count, in place of each epoch."""
        for block in self.features.blocks():
            nearest.images[block[0] : block[-1] + 1] = nearest.place(self.features[block])
        rows: list[dict[str, float]] = []
        for count in sorted({min(count, len(self.features)) for count in counts}):
            nearest.count.fill_(count)
            rows.append({"neighbours": count, "val_cider": float(f"{self.validate()['val_cider']:.5g}")})
        nearest.count.fill_(max(rows, key=lambda row: row["val_cider"])["neighbours"])
        return History(rows)
