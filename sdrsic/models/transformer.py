"""A transformer decoder (Vaswani et al. 2017) over the feature grid, with its norms before each part.

The pooled features are added to every word. S counts the words so far, of which the last T are being read.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sdrsic.models.base import Count, Decoder, DecoderSettings, Rate, Share, Sizes, register_model
from sdrsic.models.layers import Blocks, Cells, State, attend, unpadded


class TransformerSettings(DecoderSettings):
    width: Count = 256
    layers: Count = 2
    heads: Count = 4
    dropout: Share = 0.2  # of each part's output
    feature_dropout: Share = 0.5
    learning_rate: Rate = 5e-4

    def model_post_init(self, context: object) -> None:
        if self.width % self.heads:
            raise ValueError(f"it has {self.heads} heads, a number that should divide the width, {self.width}")


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.ask_words = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))  # queries, keys and values
        self.from_words = nn.Linear(width, width)
        self.ask_cells = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.from_cells = nn.Linear(width, width)
        self.memory = nn.Linear(width, 2 * width)  # the cells' keys and values
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, cells: Tensor, past: Tensor) -> State:
        """Attend to the keys and values of ``past`` words and of ``cells``. Return x, the new past and the weights."""
        queries, new = self.ask_words(x).tensor_split([x.shape[2]], 2)
        past = torch.cat([past, new], 1)  # (B, S, 2W)
        keys, values = past.chunk(2, 2)
        x = x + self.dropout(self.from_words(attend(queries, keys, values, self.heads, causal=True)[0]))
        keys, values = cells.chunk(2, 2)
        seen, weights = attend(self.ask_cells(x), keys, values, self.heads)
        x = x + self.dropout(self.from_cells(seen))
        return x + self.dropout(self.feed(x)), past, weights


@register_model("transformer")
class Transformer(Decoder):
    Settings = TransformerSettings
    attends = True

    def __init__(self, settings: TransformerSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width = settings.width
        self.image = nn.Sequential(nn.Dropout(settings.feature_dropout), nn.Linear(sizes.features, width))
        self.cells = Cells(sizes.features, sizes.cell_width, width, settings.feature_dropout)
        self.embedding, self.dropout = nn.Embedding(sizes.words, width), nn.Dropout(settings.dropout)
        self.layers = nn.ModuleList(Layer(width, settings.heads, settings.dropout) for _ in range(settings.layers))
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, sizes.words))

    def prepare(self, features: Blocks, words: Sequence[Sequence[int]]) -> None:
        super().prepare(features, words)
        self.cells.prepare(features)

    def embed(self, features: Tensor) -> Tensor:
        pooled = self.image(self.standardize(features))
        return torch.cat([pooled, self.cells(features).flatten(1)], 1)  # (B, W + G * W)

    def begin(self, images: Tensor) -> State:
        """Return the pooled features, and each layer's keys and values of the cells (B, G, 2W) and of no word yet."""
        rows = images.unflatten(1, (-1, self.image_width))
        memories = [layer.get_submodule("memory")(rows[:, 1:]) for layer in self.layers]
        return rows[:, 0], *(part for memory in memories for part in (memory, memory[:, :0]))

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        x, state, _ = self._read(words[:, None], state)
        return self.output(x[:, 0]), state  # (B, V)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        x, _, _ = self._read(words, self.begin(images))
        return self.output(unpadded(x, words))  # (N, V)

    def look(self, images: Tensor, words: Tensor) -> Tensor:
        return self._read(words, self.begin(images))[2]

    def _read(self, words: Tensor, state: State) -> tuple[Tensor, State, Tensor]:
        """Return the outputs (B, T, W), the next state, and the attention to the cells as a mean over the layers."""
        pooled, start = state[0], state[2].shape[1]
        steps = torch.arange(start, start + words.shape[1], device=words.device)
        x = self.dropout(self.embedding(words) + sinusoids(steps, self.image_width) + pooled[:, None])
        after, looks = [pooled], []
        for layer, cells, past in zip(self.layers, state[1::2], state[2::2], strict=True):
            x, past, weights = layer(x, cells, past)
            after += [cells, past]
            looks.append(weights)
        return x, tuple(after), torch.stack(looks).mean(0)


def sinusoids(steps: Tensor, width: int) -> Tensor:
    """Return each position (T, W) as sines and cosines of many wavelengths."""
    columns = torch.arange(width, device=steps.device)
    return (steps[:, None] * 1000 ** -(columns // 2 * 2 / width) + columns % 2 * (torch.pi / 2)).sin()
