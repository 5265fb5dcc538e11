"""gLSTM (Jia et al. 2015): NIC whose every gate also receives a fixed guidance vector for the image.

The guidance is that paper's semantic embedding: the image's place in a space that canonical correlation analysis
(CCA) has it share with its captions' words.
"""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.models.base import Count, Decoder, DecoderSettings, Power, Share, Sizes, register_model
from sdrsic.models.layers import SPECIALS, Blocks, State, WordLSTM, unpadded

CCA_WORDS = 3000  # the commonest ones; vocabularies list those first
CCA_POWER = 4  # normalised CCA weighs each direction by its correlation to this power
RIDGE = 1.0  # added to each covariance, in units of its mean variance


class GlstmSettings(DecoderSettings):
    dropout: Share = 0.5  # of the LSTM's output
    feature_dropout: Share = 0.5
    image_input: Literal["first"] = "first"
    guide_width: Count = 200
    length_power: Power = 1.0


@register_model("glstm")
class Glstm(Decoder):
    Settings = GlstmSettings

    def __init__(self, settings: GlstmSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, self.guide_width = settings.width, settings.guide_width
        self.image_width = width + self.guide_width
        self.projection = nn.Buffer(torch.zeros(sizes.features, self.guide_width))
        self.feature_dropout = nn.Dropout(settings.feature_dropout)
        self.image = nn.Linear(sizes.features, width)
        self.embedding = nn.Embedding(sizes.words, width)
        self.lstm = WordLSTM(width + self.guide_width, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(width, sizes.words)

    def prepare(self, features: Blocks, words: Sequence[Sequence[int]]) -> None:
        """Find the canonical correlations between the images' features and the words that their captions use."""
        super().prepare(features, words)
        width, common = len(self.mean), min(self.embedding.num_embeddings, CCA_WORDS)
        count, total = 0, torch.zeros(width + common, dtype=torch.float64)
        products = torch.zeros(len(total), len(total), dtype=torch.float64)
        for block in features():
            used = torch.zeros(len(block), common)
            for row, own in zip(used, words[count : count + len(block)], strict=True):
                row[[word for word in own if len(SPECIALS) <= word < common]] = 1
            both = torch.cat([self.standardize(block).cpu(), used], 1)
            count, total, products = count + len(both), total + both.sum(0), products + both.T @ both
        covariance = products / count - torch.outer(total, total) / count**2
        directions = canonical_directions(covariance, width)[:, : self.guide_width]
        self.projection[:, : directions.shape[1]] = directions.to(self.projection)

    def embed(self, features: Tensor) -> Tensor:
        features = self.standardize(features)
        guide = F.normalize(features @ self.projection) * self.guide_width**0.5  # of unit variance
        return torch.cat([self.image(self.feature_dropout(features)), guide], 1)  # (B, W + guide_width)

    def begin(self, images: Tensor) -> State:
        return self.lstm.begin(images[:, : -self.guide_width], images[:, -self.guide_width :])

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        state = self.lstm.step(self.embedding.weight, words, state)
        return self.output(state[0]), state  # (B, V)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        hidden, _ = self.lstm.read(self.embedding.weight, words, self.begin(images))  # (B, T, W)
        return self.output(self.dropout(unpadded(hidden, words)))  # (N, V)


def canonical_directions(covariance: Tensor, width: int) -> Tensor:
    """Return the first view's weighted directions, the best correlated first, from two views' joint covariance."""

    def root(block: Tensor) -> Tensor:
        return torch.linalg.cholesky(block + (RIDGE * block.diagonal().mean() + 1e-6) * torch.eye(len(block)))

    first, second = root(covariance[:width, :width]), root(covariance[width:, width:])
    half = torch.linalg.solve_triangular(first, covariance[:width, width:], upper=False)
    whitened = torch.linalg.solve_triangular(second, half.T, upper=False).T
    squares, vectors = torch.linalg.eigh(whitened @ whitened.T)
    weighted = (vectors * squares.clamp(min=0) ** (CCA_POWER / 2)).flip(1)
    return torch.linalg.solve_triangular(first.T, weighted, upper=True)
