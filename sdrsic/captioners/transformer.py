"""A transformer decoder (Vaswani et al. 2017) over the feature grid, with its norms before each part.

The pooled features are added to every word. Shapes: B images, G cells, N tokens, T steps, W width, V words.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor, nn

from sdrsic.captioners.cells import Cells, Padding, attend
from sdrsic.captioners.interface import CaptionerSettings, Decoder, Sizes
from sdrsic.formats.vocabulary import START
from sdrsic.sequence.dropout import Dropout
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step

Reader = Callable[[Tensor], Tensor]  # from each token's projections to what it reads, (N, W)


class TransformerSettings(CaptionerSettings):
    width: int = Field(default=256, ge=1)
    layers: int = Field(default=2, ge=1)
    heads: int = Field(default=4, ge=1, validate_default=True)
    dropout: float = Field(default=0.2, ge=0, lt=1)  # of each part's output
    feature_dropout: float = Field(default=0.5, ge=0, lt=1)
    learning_rate: float = Field(default=5e-4, gt=0, le=1)

    @field_validator("heads")
    @classmethod
    def _share_the_width(cls, heads: int, info: ValidationInfo) -> int:
        if info.data.get("width", heads) % heads:
            raise ValueError(f"it should divide the width, {info.data['width']}")
        return heads


class Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()

        def normed(outputs: int, *more: nn.Module) -> nn.Module:
            return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs), *more)

        self.ask_words, self.from_words = normed(3 * width), nn.Linear(width, width)  # queries, keys and values
        self.ask_cells, self.from_cells = normed(width), nn.Linear(width, width)
        self.memory = nn.Linear(width, 2 * width)  # the cells' keys and values
        self.feed = normed(4 * width, nn.ReLU(), nn.Linear(4 * width, width))
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, read_words: Reader, read_cells: Reader) -> Tensor:
        x = x + self.dropout(self.from_words(read_words(self.ask_words(x))))
        x = x + self.dropout(self.from_cells(read_cells(self.ask_cells(x))))
        return x + self.dropout(self.feed(x))


class Transformer(Decoder):
    Settings = TransformerSettings
    attends = True

    def __init__(self, settings: TransformerSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, self.heads = settings.width, settings.heads
        self.image = nn.Sequential(Dropout(settings.feature_dropout), nn.Linear(sizes.features, width))
        self.cells = Cells(sizes, width, settings.feature_dropout)
        self.embedding, self.dropout = nn.Embedding(sizes.words, width), Dropout(settings.dropout)
        self.layers = nn.ModuleList(Layer(width, settings.dropout) for _ in range(settings.layers))
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, sizes.words))

    def fit_statistics(self, batches: Iterable[Tensor]) -> None:
        super().fit_statistics(batches)
        self.cells.fit_statistics(batches)

    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([self.image(self.standardize(features)), self.cells(features)], 1)  # (B, W + G * W)

    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        return self.output(self._read(images, captions, packing)[0])  # (N, V)

    def look(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        return self._read(images, captions, packing)[1]

    def _read(self, images: Tensor, captions: np.ndarray, packing: Packing) -> tuple[Tensor, Tensor]:
        """Each token's output, and its attention to the cells, as a mean over layers and heads."""
        (pooled, memories), padding, looks = self._parts(images), Padding(packing), []

        def read_words(projected: Tensor) -> Tensor:
            queries, keys, values = padding.pad(projected).chunk(3, 2)
            return padding.pack(attend(queries, keys, values, self.heads, causal=True)[0])

        def read_cells(memory: Tensor, queries: Tensor) -> Tensor:
            keys, values = memory.chunk(2, 2)
            seen, weights = attend(padding.pad(queries), keys, values, self.heads)
            looks.append(padding.pack(weights))
            return padding.pack(seen)

        previous = np.where(packing.step == 0, START, captions[packing.sequence, packing.step - 1])  # (N,)
        image = pooled.index_select(0, packing.send(packing.sequence))
        x = self._inputs(packing.send(previous), packing.send(packing.step), image)
        for layer, memory in zip(self.layers, memories, strict=True):
            x = layer(x, read_words, partial(read_cells, memory))
        return x, torch.stack(looks).mean(0)

    def start(self, images: Tensor) -> tuple[Step, Rows]:
        """The state is each hypothesis's image and, for each layer, the keys and values of its words (N, T, 2W)."""
        pooled, memories = self._parts(images)

        def step(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            image, *cached = state

            def read(memory: Tensor, queries: Tensor) -> Tensor:
                keys, values = memory.chunk(2, 2)
                return attend(queries[:, None], keys, values, self.heads)[0][:, 0]

            def read_words(depth: int, projected: Tensor) -> Tensor:
                cached[depth] = torch.cat([cached[depth], projected[:, None, self.image_width :]], 1)
                return read(cached[depth], projected[:, : self.image_width])

            x = self._inputs(words, torch.full_like(words, cached[0].shape[1]), pooled.index_select(0, image))
            for depth, (layer, memory) in enumerate(zip(self.layers, memories, strict=True)):
                x = layer(x, partial(read_words, depth), partial(read, memory.index_select(0, image)))
            return self.output(x).log_softmax(1), (image, *cached)

        empty = images.new_empty(len(images), 0, 2 * self.image_width)
        return step, (torch.arange(len(images), device=images.device), *[empty] * len(self.layers))

    def _parts(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The pooled embedding (B, W), and each layer's keys and values of the cells (B, G, 2W)."""
        rows = images.unflatten(1, (-1, self.image_width))
        return rows[:, 0], [layer.get_submodule("memory")(rows[:, 1:]) for layer in self.layers]

    def _inputs(self, words: Tensor, steps: Tensor, images: Tensor) -> Tensor:
        columns = torch.arange(self.image_width, device=words.device)
        angles = steps[:, None] * 1000 ** -(columns // 2 * 2 / self.image_width) + columns % 2 * (torch.pi / 2)
        return self.dropout(self.embedding(words) + angles.sin() + images)


DECODER = Transformer
