"""Words to ids and back, and arrays of those ids."""

import copy
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Self

import numpy as np

PAD, START, END, UNKNOWN = range(4)
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")
SOURCE = "<from {}>"  # read in place of the start token, for a dataset that is pooled in. No word has a space
COMMA = ","  # is a word of its own where `vocabulary.commas` keeps it
AT_COMMA = re.compile(r",(?= |$)")  # but not within a number


def without_commas(caption: str) -> str:
    """Return a model's caption as the metrics read it."""
    return " ".join(AT_COMMA.sub("", caption).split())


class Vocabulary:
    """A vocabulary numbers the special tokens first, and then the given words in order."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(dict.fromkeys([*SPECIALS, *words]))
        self.ids = {word: index for index, word in enumerate(self.words)}

    @classmethod
    def from_texts(cls, texts: Iterable[str], min_count: int = 1) -> Self:
        """Put the commonest words first, and ties in alphabetical order, so the order of the text does not matter."""
        counts = Counter(word for text in texts for word in text.split())
        kept = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def extended(self, words: Iterable[str]) -> Self:
        """Return a copy with any new words added at the end, so that every id keeps its meaning."""
        other = copy.copy(self)
        new = [word for word in dict.fromkeys(words) if word not in self.ids]
        other.words = self.words + new
        other.ids = self.ids | {word: index for index, word in enumerate(new, len(self))}
        return other

    @property
    def sources(self) -> list[int]:
        """Return the ids of the pooled datasets' start tokens, which a decoder reads but never writes."""
        return [index for word, index in self.ids.items() if " " in word]

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.words[index] for index in ids).replace(f" {COMMA}", COMMA)

    def read(self, caption: str) -> list[int]:
        """Return the ids of a caption that is tokenized, or that ``decode`` wrote."""
        return self.encode(AT_COMMA.sub(f" {COMMA}", caption).split())


class Ragged:
    """This holds many sequences of word ids in one flat array, at four bytes a word."""

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values = values
        self.lengths = lengths.astype(np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Self:
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32), np.array([len(s) for s in sequences]))

    def __len__(self) -> int:
        return len(self.lengths)

    def padded(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the chosen sequences, or all of them, as one padded (B, longest) array."""
        lengths = self.lengths[rows, None]
        steps = np.arange(lengths.max())
        values = self.values[self.starts[rows, None] + np.minimum(steps, lengths - 1)]
        return np.where(steps < lengths, values, PAD).astype(np.int64)
