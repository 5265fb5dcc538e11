"""An LSTM that attends over the feature grid before each word: the global attention of Luong et al. (2015).

What it reads goes to the output alone and not back into the LSTM, so training attends for all the words at once.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from sdrsic.models.base import Decoder, DecoderSettings, Share, Sizes, register_model
from sdrsic.models.layers import Blocks, Cells, State, WordLSTM, attend, unpadded


class AttentionSettings(DecoderSettings):
    dropout: Share = 0.5  # of the output's input
    feature_dropout: Share = 0.5
    image_input: Literal["first", "every_step"] = "every_step"  # when the LSTM receives the pooled features


@register_model("attention")
class AttentionLSTM(Decoder):
    Settings = AttentionSettings
    attends = True

    def __init__(self, settings: AttentionSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, self.every_step = settings.width, settings.image_input == "every_step"
        self.feature_dropout = nn.Dropout(settings.feature_dropout)
        self.image = nn.Linear(sizes.features, width)
        self.embedding = nn.Embedding(sizes.words, width)
        self.lstm = WordLSTM(2 * width if self.every_step else width, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(width, sizes.words)
        self.cells = Cells(sizes.features, sizes.cell_width, width, settings.feature_dropout)
        self.query, self.value = nn.Linear(width, width), nn.Linear(width, width)

    def prepare(self, features: Blocks, words: Sequence[Sequence[int]]) -> None:
        super().prepare(features, words)
        self.cells.prepare(features)

    def embed(self, features: Tensor) -> Tensor:
        pooled = self.image(self.feature_dropout(self.standardize(features)))
        return torch.cat([pooled, self.cells(features).flatten(1)], 1)  # (B, W + G * W)

    def begin(self, images: Tensor) -> State:
        """Return the cells (B, G, W), and then the LSTM's state after the pooled features."""
        rows = images.unflatten(1, (-1, self.image_width))
        pooled, cells = rows[:, 0], rows[:, 1:]
        return cells, *(self.lstm.begin(pooled, pooled) if self.every_step else self.lstm.begin(pooled))

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        cells, recurrent = state[0], self.lstm.step(self.embedding.weight, words, state[1:])
        seen, _ = attend(self.query(recurrent[0])[:, None], cells, cells)  # (B, 1, W)
        return self._predict(recurrent[0], seen[:, 0]), (cells, *recurrent)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        hidden, seen, _ = self._read(images, words)
        return self._predict(unpadded(hidden, words), unpadded(seen, words))  # (N, V)

    def look(self, images: Tensor, words: Tensor) -> Tensor:
        return self._read(images, words)[2]

    def _read(self, images: Tensor, words: Tensor) -> State:
        """Return the LSTM's outputs (B, T, W), what each reads from the cells, and its attention (B, T, G)."""
        state = self.begin(images)
        cells, (hidden, _) = state[0], self.lstm.read(self.embedding.weight, words, state[1:])
        return hidden, *attend(self.query(hidden), cells, cells)

    def _predict(self, hidden: Tensor, seen: Tensor) -> Tensor:
        return self.output(self.dropout(hidden + self.value(seen).tanh()))
