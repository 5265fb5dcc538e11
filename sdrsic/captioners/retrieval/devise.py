"""In the style of DeViSE (Frome et al. 2013): a linear map from features to pooled word vectors."""

import numpy as np
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from sdrsic.captioners.retrieval.interface import Pool
from sdrsic.captioners.retrieval.vectors import VectorSettings, WithVectors


class DeviseSettings(VectorSettings):
    margin: float = Field(default=0.1, gt=0, le=2)


class Devise(WithVectors):
    Settings = DeviseSettings

    def __init__(self, settings: DeviseSettings, features: int, pool: Pool) -> None:
        super().__init__(settings, features, pool)
        self.margin = settings.margin

    def index(self) -> None:
        self.keys = F.normalize(self.pool.pooled(self.vectors))

    def loss(self, features: Tensor, images: np.ndarray) -> Tensor:
        """The hinge rank loss: an image's caption should beat, by the margin, each in the batch that it lacks."""
        rows, captions = self._pairs(images)
        distinct, columns = captions.unique(return_inverse=True)
        cosines = self.place(features) @ self.keys[distinct].T  # (B, distinct captions)
        wrong = cosines.new_ones(cosines.shape).index_put_((rows, columns), cosines.new_zeros(()))
        cosines, wrong = cosines.index_select(0, rows), wrong.index_select(0, rows)
        return (F.relu(self.margin - cosines.gather(1, columns[:, None]) + cosines) * wrong).sum(1).mean()


RETRIEVER = Devise
