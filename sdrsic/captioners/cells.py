"""What the decoders that attend share. Shapes: B images, G cells, N tokens, T steps, W width, H heads."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from sdrsic.captioners.interface import Sizes, Standardizing
from sdrsic.sequence.dropout import Dropout
from sdrsic.sequence.packing import Packing


class Cells(Standardizing):
    """Embeds each cell of the grid, which follows the pooled features in an image's row."""

    def __init__(self, sizes: Sizes, width: int, dropout: float) -> None:
        super().__init__(sizes.cell_width)
        self.pooled = sizes.features
        self.layers = nn.Sequential(Dropout(dropout), nn.Linear(sizes.cell_width, width), nn.LayerNorm(width))

    def fit_statistics(self, batches: Iterable[Tensor]) -> None:
        super().fit_statistics(self._pieces(batches))

    def forward(self, features: Tensor) -> Tensor:
        """(B, G * W)"""
        return self.layers(self.standardize(self._of(features))).view(len(features), -1)

    def _of(self, features: Tensor) -> Tensor:
        return features[:, self.pooled :].reshape(-1, len(self.mean))

    def _pieces(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        return (self._of(piece) for batch in batches for piece in batch.split(64))


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, causal: bool = False) -> tuple[Tensor, Tensor]:
    """From (B, T, W) and two of (B, G, W): what each query reads (B, T, W), and its weights (B, T, G), over heads."""
    queries, keys, values = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    scores = queries @ keys.mT * keys.shape[3] ** -0.5  # (B, H, T, G)
    if causal:
        scores = scores + scores.new_full(scores.shape[2:], -torch.inf).triu(1)
    weights = scores.softmax(3)
    return (weights @ values).transpose(1, 2).flatten(2), weights.mean(1)


class Padding:
    """Between packed tokens (N, ·) and padded ones (B, T, ·). Only attention needs the second."""

    def __init__(self, packing: Packing) -> None:
        self.positions = packing.send(packing.positions())
        self.places = packing.send(packing.sequence * len(packing.sizes) + packing.step)

    def pad(self, tokens: Tensor) -> Tensor:
        return tokens.index_select(0, self.positions.flatten()).unflatten(0, self.positions.shape)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places)
