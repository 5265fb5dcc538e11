"""An LSTM that attends over the feature grid before each word: the global attention of Luong et al. (2015).

What it reads goes to the output alone and not back into the LSTM, so training attends for all the words at once.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.captioners.cells import Cells, Padding, attend
from sdrsic.captioners.interface import Sizes
from sdrsic.captioners.nic import Nic, NicSettings
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step


class AttentionSettings(NicSettings):
    image_input: Literal["first", "every_step"] = "every_step"


class Attention(Nic):
    Settings = AttentionSettings
    attends = True

    def __init__(self, settings: AttentionSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width = settings.width
        self.cells = Cells(sizes, width, settings.feature_dropout)
        self.query, self.value = nn.Linear(width, width), nn.Linear(width, width)

    def fit_statistics(self, batches: Iterable[Tensor]) -> None:
        super().fit_statistics(batches)
        self.cells.fit_statistics(batches)

    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([super().embed(features), self.cells(features)], 1)  # (B, W + G * W)

    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        return self.output(self.dropout(self._attend(images, captions, packing)[0]))

    def look(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        return self._attend(images, captions, packing)[1]

    def _attend(self, images: Tensor, captions: np.ndarray, packing: Packing) -> tuple[Tensor, Tensor]:
        (pooled, cells), padding = self._parts(images), Padding(packing)
        hidden = self.read(pooled, captions, packing)  # (N, W)
        seen, weights = attend(padding.pad(self.query(hidden)), cells, cells, heads=1)
        return hidden + self.value(padding.pack(seen)).tanh(), padding.pack(weights)

    def start(self, images: Tensor) -> tuple[Step, Rows]:
        pooled, cells = self._parts(images)

        def step(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            image, recurrent = state[0], self.advance(words, state[1:])
            hidden, own = recurrent[0], cells.index_select(0, image)
            seen = attend(self.query(hidden)[:, None], own, own, heads=1)[0][:, 0]
            return self.output(hidden + self.value(seen).tanh()).log_softmax(1), (image, *recurrent)

        return step, (torch.arange(len(images), device=images.device), *self.begin(pooled))

    def _parts(self, images: Tensor) -> tuple[Tensor, Tensor]:
        rows = images.unflatten(1, (-1, self.image_width))
        return rows[:, 0], rows[:, 1:]


DECODER = Attention
