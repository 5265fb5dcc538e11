"""In the style of CSMLF (Wang et al. 2019): a learnt metric between an image and all its captions as one vector."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sdrsic.captioners.retrieval.interface import Pool
from sdrsic.captioners.retrieval.vectors import VectorSettings, WithVectors


class CsmlfSettings(VectorSettings):
    temperature: float = Field(default=0.1, gt=0)


class Csmlf(WithVectors):
    """The nearest collective vector wins, and gives the one of its captions that is nearest to it."""

    Settings = CsmlfSettings

    def __init__(self, settings: CsmlfSettings, features: int, pool: Pool) -> None:
        super().__init__(settings, features, pool)
        self.temperature = settings.temperature
        self.text = nn.Linear(settings.width, settings.width)

    def index(self) -> None:
        sentences = F.normalize(self.pool.pooled(self.vectors))
        self.collective = F.normalize(torch.stack([sentences[own].mean(0) for own in self.pool.of_image]))
        closest = zip(self.pool.of_image, self.collective, strict=True)
        self.typical = torch.tensor([own[int((sentences[own] @ vector).argmax())] for own, vector in closest])
        self.keys = F.normalize(self.text(self.collective))  # one per training image

    def loss(self, features: Tensor, images: np.ndarray) -> Tensor:
        """Draws each image to its own collective vector, and from the others of the batch."""
        cosines = self.place(features) @ F.normalize(self.text(self.collective[images])).T
        return F.cross_entropy(cosines / self.temperature, torch.arange(len(images), device=features.device))

    def retrieve(self, features: Tensor) -> tuple[Tensor, Tensor]:
        images, cosines = super().retrieve(features)
        return self.typical[images.cpu()], cosines


RETRIEVER = Csmlf
