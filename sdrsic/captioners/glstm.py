"""gLSTM (Jia et al. 2015): NIC whose every gate also receives a fixed guidance vector for the image.

The guidance is that paper's semantic embedding: the image's place in a space that canonical correlation analysis
(CCA) has it share with its captions' words.
"""

from collections.abc import Iterable
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from sdrsic.captioners.interface import Sizes
from sdrsic.captioners.nic import Nic, NicSettings
from sdrsic.formats.vocabulary import SPECIALS

CCA_WORDS = 3000  # the commonest ones; vocabularies list those first
CCA_POWER = 4  # normalised CCA weighs each direction by its correlation to this power
RIDGE = 1.0  # added to each covariance, in units of its mean variance


class GlstmSettings(NicSettings):
    image_input: Literal["first"] = "first"
    guide_width: int = Field(default=200, ge=1)
    length_power: float = Field(default=1, ge=0, le=2)


class Glstm(Nic):
    Settings = GlstmSettings
    projection: Tensor

    def __init__(self, settings: GlstmSettings, sizes: Sizes) -> None:
        self.guide_width = settings.guide_width
        super().__init__(settings, sizes)
        self.image_width += self.guide_width
        self.register_buffer("projection", torch.zeros(sizes.features, self.guide_width))

    def context_width(self, settings: NicSettings) -> int:
        return self.guide_width

    def context(self, images: Tensor) -> Tensor:
        return images[:, -self.guide_width :]

    def embed(self, features: Tensor) -> Tensor:
        guide = F.normalize(self.standardize(features) @ self.projection) * self.guide_width**0.5  # unit variance
        return torch.cat([super().embed(features), guide], 1)

    def prepare(self, examples: Iterable[tuple[Tensor, list[list[int]]]]) -> None:
        """CCA between each image's features and which words its captions use."""
        width, words = len(self.mean), min(self.embedding.num_embeddings, CCA_WORDS)
        count, total = 0, torch.zeros(width + words, dtype=torch.float64)
        products = torch.zeros(len(total), len(total), dtype=torch.float64)
        for features, captions in examples:
            used = torch.zeros(len(captions), words)
            for row, ids in zip(used, captions, strict=True):
                row[[word for word in ids if len(SPECIALS) <= word < words]] = 1
            both = torch.cat([self.standardize(features).cpu(), used], 1)
            count, total, products = count + len(both), total + both.sum(0), products + both.T @ both
        covariance = products / count - torch.outer(total, total) / count**2
        directions = canonical_directions(covariance, width)[:, : self.guide_width]
        self.projection[:, : directions.shape[1]] = directions.to(self.projection)


def canonical_directions(covariance: Tensor, width: int) -> Tensor:
    """From the joint covariance of two views, the first's directions, the best correlated first and weighted."""

    def root(block: Tensor) -> Tensor:
        return torch.linalg.cholesky(block + (RIDGE * block.diagonal().mean() + 1e-6) * torch.eye(len(block)))

    first, second = root(covariance[:width, :width]), root(covariance[width:, width:])
    half = torch.linalg.solve_triangular(first, covariance[:width, width:], upper=False)
    whitened = torch.linalg.solve_triangular(second, half.T, upper=False).T
    squares, vectors = torch.linalg.eigh(whitened @ whitened.T)
    weighted = (vectors * squares.clamp(min=0) ** (CCA_POWER / 2)).flip(1)
    return torch.linalg.solve_triangular(first.T, weighted, upper=True)


DECODER = Glstm
