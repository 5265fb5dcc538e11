"""The image-text match: images and captions in one space, where an image lies near its own captions.

It is learnt on the training pairs with the contrastive loss of CLIP (Radford et al. 2021). D is the space's width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.models.layers import PAD, Standardizer

WIDTH, HIDDEN = 256, 512
TEMPERATURE = 0.07


class Match(Standardizer):
    """Gives images and captions unit vectors, whose product says how well a caption suits an image."""

    def __init__(self, features: int, words: int) -> None:
        super().__init__(features)
        self.image = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(features, HIDDEN), nn.GELU(), nn.Dropout(0.2), nn.Linear(HIDDEN, WIDTH)
        )
        self.embedding, self.dropout = nn.Embedding(words, WIDTH), nn.Dropout(0.2)
        self.phrase = nn.Linear(2 * WIDTH, WIDTH)  # of a word and the one before it, as in "two planes"
        nn.init.normal_(self.embedding.weight, std=0.05)

    def images(self, features: Tensor) -> Tensor:
        return F.normalize(self.image(self.standardize(features)))  # (B, D)

    def texts(self, words: Tensor) -> Tensor:
        """Return a unit vector (B, D) for each caption's padded ``words`` (B, T)."""
        vectors = self.dropout(self.embedding(words))  # (B, T, D)
        pairs = torch.cat([F.pad(vectors, (0, 0, 1, -1)), vectors], 2)
        return F.normalize(((vectors + F.gelu(self.phrase(pairs))) * (words != PAD)[..., None]).sum(1))

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        """Return the loss of B pairs, each of which is to be told from the others, by its image and by its caption."""
        logits = self.images(features) @ self.texts(words).T / TEMPERATURE
        own = torch.arange(len(logits), device=logits.device)
        return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2
