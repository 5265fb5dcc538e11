"""Many sequences of word ids in one flat array: four bytes a word, however many there are."""

from collections.abc import Sequence
from itertools import chain
from typing import Self

import numpy as np

from sdrsic.text.vocabulary import PAD


class Ragged:
    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values = values
        self.lengths = lengths.astype(np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Self:
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32), np.array([len(s) for s in sequences]))

    def __len__(self) -> int:
        return len(self.lengths)

    def padded(self, rows: np.ndarray) -> np.ndarray:
        """The chosen sequences as one (B, longest) array."""
        lengths = self.lengths[rows, None]
        steps = np.arange(lengths.max())
        values = self.values[self.starts[rows, None] + np.minimum(steps, lengths - 1)]
        return np.where(steps < lengths, values, PAD).astype(np.int64)
