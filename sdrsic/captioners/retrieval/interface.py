"""What every retrieval model provides. Shapes: B images, P captions in the pool, F features, D a shared space."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sdrsic.captioners.interface import ModelSettings, Standardizing
from sdrsic.formats.vocabulary import PAD, Ragged, Vocabulary
from sdrsic.sequence.dropout import Dropout


class Pool:
    """The training images' captions. Each distinct text has a number, the commonest first, so a tie goes to it."""

    def __init__(self, captions: Sequence[Sequence[str]]) -> None:
        self.captions = [list(texts) for texts in captions]
        self.texts = [text for text, _ in Counter(text for texts in captions for text in texts).most_common()]
        number = {text: index for index, text in enumerate(self.texts)}
        self.of_image = [[number[text] for text in texts] for texts in captions]
        self.vocabulary = Vocabulary.from_counts(Counter(word for text in self.texts for word in text.split()))
        self.words = Ragged.of([self.vocabulary.encode(text.split()) for text in self.texts])

    def pooled(self, vectors: Tensor) -> Tensor:
        """(P, D): the mean of each caption's word vectors (V, D)."""
        arrays = self.words.values.astype(np.int64), self.words.starts
        words, starts = (torch.as_tensor(array, device=vectors.device) for array in arrays)
        return F.embedding_bag(words, vectors, starts, padding_idx=PAD)


class Retriever(Standardizing, ABC):
    Settings: ClassVar[type[ModelSettings]]

    def __init__(self, settings: ModelSettings, features: int, pool: Pool) -> None:
        super().__init__(features)
        self.pool = pool

    def prepare(self, seed: int) -> None:
        """Learn whatever stays fixed in training."""

    def index(self) -> None:
        """Work out what ``retrieve`` compares images with. It follows from the weights, so it is not stored."""

    @abstractmethod
    def retrieve(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's caption (B,), by its number in the pool, and the cosine (B,) that chose it."""


class MappedSettings(ModelSettings):
    feature_dropout: float = Field(default=0.5, ge=0, lt=1)


class Mapped(Retriever):
    """Learns a linear map from features to a space where captions lie, and takes the caption nearest by cosine."""

    keys: Tensor  # (P, D) unit rows

    def __init__(self, settings: MappedSettings, features: int, pool: Pool, width: int) -> None:
        super().__init__(settings, features, pool)
        self.feature_dropout, self.image = Dropout(settings.feature_dropout), nn.Linear(features, width)

    def place(self, features: Tensor) -> Tensor:
        """(B, D) unit rows."""
        return F.normalize(self.image(self.feature_dropout(self.standardize(features))))

    def retrieve(self, features: Tensor) -> tuple[Tensor, Tensor]:
        cosines, captions = (self.keys @ self.place(features).T).max(0)
        return captions, cosines

    @abstractmethod
    def loss(self, features: Tensor, images: np.ndarray) -> Tensor:
        """The mean loss of a batch of training images, given by their features and numbers."""

    def _pairs(self, images: np.ndarray) -> tuple[Tensor, Tensor]:
        """For each caption of these images: its image's place in the batch, and its number in the pool."""
        pairs = [(row, caption) for row, image in enumerate(images) for caption in self.pool.of_image[image]]
        rows, captions = torch.tensor(pairs, device=self.mean.device).T
        return rows, captions
