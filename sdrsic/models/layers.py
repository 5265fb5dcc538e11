"""The layers that several models share. Shapes are named as in base.py; H is an LSTM's width, and C a cell's."""

from collections.abc import Callable, Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from sdrsic.formats.vocabulary import PAD, SPECIALS, START, UNKNOWN

# The special words are passed on, so that a model imports only this file and base.py.
__all__ = [
    "PAD",
    "SPECIALS",
    "START",
    "UNKNOWN",
    "Blocks",
    "CellStandardizer",
    "Cells",
    "Standardizer",
    "State",
    "WordLSTM",
    "attend",
    "copy_grown",
    "unpadded",
]

State = tuple[Tensor, ...]  # any tensors with one row per caption, which a search drops and reorders
Blocks = Callable[[], Iterator[Tensor]]  # all the training images' features, a block at a time, as often as asked


def unpadded(steps: Tensor, words: Tensor) -> Tensor:
    """Return the rows (N, ·) of ``steps`` (B, T, ·) where ``words`` (B, T) has a word, caption by caption."""
    return steps.flatten(0, 1).index_select(0, (words != PAD).flatten().nonzero()[:, 0])


def copy_grown(source: nn.Module, target: nn.Module) -> None:
    """Copy a network's weights into one of the same kind, which may have more words or tags after those of the source.

    Each new one keeps its random vectors, and starts with the lowest bias of the old ones.
    """
    theirs, ours = source.state_dict(), target.state_dict()
    for name, values in theirs.items():
        if values.ndim and len(values) < len(ours[name]):
            fresh = ours[name] if values.ndim > 1 else values.min().expand(len(ours[name]))
            theirs[name] = torch.cat([values, fresh[len(values) :]])
    target.load_state_dict(theirs)


class Standardizer(nn.Module):
    """Centres and scales features, by the statistics of the training images alone."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))

    def fit_statistics(self, blocks: Iterable[Tensor]) -> None:
        count, sums = 0, torch.zeros(2, len(self.mean), dtype=torch.float64)
        for block in blocks:
            values = block[:, : len(self.mean)].cpu().double()
            count, sums = count + len(values), sums + torch.stack([values.sum(0), values.square().sum(0)])
        mean, square = sums / count
        variance = (square - mean.square()).clamp(min=0)
        self.mean.copy_(mean)
        # The floor keeps a feature that hardly varies in training from swamping the rest on a new image.
        self.scale.copy_((variance + 0.1 * variance.mean() + 1e-12).sqrt())

    def standardize(self, features: Tensor) -> Tensor:
        """Return the pooled features, without any grid that follows them."""
        return (features[..., : len(self.mean)] - self.mean) / self.scale


class WordLSTM(nn.LSTM):
    """A one-layer ``nn.LSTM`` that looks its inputs up in a ``table`` (V, ·) of word vectors.

    Its state is the output (B, H), the cell (B, H) and any context, which joins the input at every step.
    """

    def begin(self, first: Tensor, *context: Tensor) -> State:
        """Return the state after reading ``first`` (B, ·) from zeros."""
        _, (hidden, cell) = self(torch.cat([first, *context], 1)[None])
        return hidden[0], cell[0], *context

    def step(self, table: Tensor, words: Tensor, state: State) -> State:
        """Return the state after one more word (B,)."""
        _, (hidden, cell) = self(torch.cat([table[words], *state[2:]], 1)[None], _layered(state))
        return hidden[0], cell[0], *state[2:]

    def read(self, table: Tensor, words: Tensor, state: State = ()) -> tuple[Tensor, State]:
        """Return the outputs (B, T, H) for padded ``words`` (B, T), and the state at each text's end."""
        context = [part[:, None].expand(-1, words.shape[1], -1) for part in state[2:]]
        inputs, lengths = torch.cat([F.embedding(words, table), *context], 2), (words != PAD).sum(1).cpu()
        packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
        outputs, (hidden, cell) = self(packed, _layered(state) or None)
        return pad_packed_sequence(outputs, batch_first=True, total_length=words.shape[1])[0], (hidden[0], cell[0])


def _layered(state: State) -> State:
    return tuple(part[None].contiguous() for part in state[:2])


class CellStandardizer(Standardizer):
    """Centres and scales each cell of the grid, which follows the ``pooled`` features in an image's row."""

    def __init__(self, pooled: int, cell_width: int) -> None:
        super().__init__(cell_width)
        self.pooled = pooled

    def prepare(self, features: Blocks) -> None:
        self.fit_statistics(self._cells(piece).flatten(0, 1) for block in features() for piece in block.split(64))

    def forward(self, features: Tensor) -> Tensor:
        return self.standardize(self._cells(features))  # (B, G, C)

    def _cells(self, features: Tensor) -> Tensor:
        return features[:, self.pooled :].unflatten(1, (-1, len(self.mean)))


class Cells(CellStandardizer):
    """Embeds each cell of the grid."""

    def __init__(self, pooled: int, cell_width: int, width: int, dropout: float) -> None:
        super().__init__(pooled, cell_width)
        self.layers = nn.Sequential(nn.Dropout(dropout), nn.Linear(cell_width, width), nn.LayerNorm(width))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(super().forward(features))  # (B, G, W)


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int = 1, causal: bool = False) -> State:
    """Return what each query (B, T, W) reads from the values (B, G, W), and its weights (B, T, G) over all heads.

    If ``causal``, the queries belong to the last T keys, and none sees a key after its own.
    """
    queries, keys, values = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    scores = queries @ keys.mT * keys.shape[3] ** -0.5  # (B, heads, T, G)
    if causal:
        steps, seen = scores.shape[2:]
        scores = scores + scores.new_full((steps, seen), -torch.inf).triu(1 + seen - steps)
    weights = scores.softmax(3)
    return (weights @ values).transpose(1, 2).flatten(2), weights.mean(1)
