"""Words to ids and back."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

PAD, START, END, UNKNOWN = range(4)
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")


class Vocabulary:
    """The special tokens, then the given words in order."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(dict.fromkeys([*SPECIALS, *words]))
        self.ids = {word: index for index, word in enumerate(self.words)}

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int = 1) -> Self:
        """Commonest first and ties alphabetically, so the order of the text does not matter."""
        kept = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def extended(self, words: Iterable[str]) -> Self:
        """A copy with any new words added at the end, so that every id keeps its meaning."""
        other = copy.copy(self)
        new = [word for word in dict.fromkeys(words) if word not in self.ids]
        other.words = self.words + new
        other.ids = self.ids | {word: index for index, word in enumerate(new, len(self))}
        return other

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.words[index] for index in ids)
