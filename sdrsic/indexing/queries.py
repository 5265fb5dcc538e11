"""What a text asks for, and what an index says of that before anyone has labelled a tile.

A text is split into terms, each of which is wanted or unwanted: "houses without pools" wants one and not the other. A
term is judged by the rows' tags where it names some, and by the encoder's own words otherwise.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdrsic.formats.things import WORD, named_in, tag_called

if TYPE_CHECKING:
    from sdrsic.indexing.index import Index

DENIALS = {"no", "not", "without", "few"}
JOINTS = {"and", "or", "nor", "but", "with"}
FILLER = {"a", "an", "the", "any", "some", "all", "very", "only", "there", "is", "are", "has", "have", "that", "where"}
FILLER |= {"area", "areas", "place", "places", "tile", "tiles", "in", "on", "at", "of", "near", "beside"} | JOINTS

PROMPT, BACKGROUND = "aerial view of {}", "aerial view"
# A logistic regression from a term's margins over the background, in the whole tile and in its best cell, to the
# log-odds that the tile shows it. `python -m benchmarks.find --fit` gives these on the validation descriptions.
WHOLE_TILE, BEST_CELL, OFFSET = 60.0, 60.0, -5.0
UNLISTED = 0.02  # the probability that stands for a tag which a row does not list
BESIDE_A_TAG = 0.25  # the weight of the words' log-odds where a tag means the same


class Term(NamedTuple):
    words: str
    wanted: bool


def terms_of(text: str, tags: Sequence[str]) -> list[Term]:
    """Split a text at "no", "not", "without" and "few". A text without those words is one wanted term."""
    words = WORD.findall(text.lower().replace(",", " but "))
    clauses: list[tuple[str, list[str]]] = [("", [])]
    for before, word in zip(["", *words], words, strict=False):
        denial = clauses[-1][0]
        if word in DENIALS and (before, word) != ("a", "few"):
            clauses.append((word, []))
        elif denial and word in JOINTS:  # "without pools or cars" denies both, and "no pools and many cars" only one
            clauses.append((denial if word in ("or", "nor") or (word, denial) == ("and", "without") else "", []))
        else:
            clauses[-1][1].append(word)
    if len(clauses) == 1:
        return [Term(text, True)]
    terms = []
    for denial, own in clauses:
        meant = [place for place, word in enumerate(own) if word not in FILLER]
        phrase = " ".join(own[meant[0] : meant[-1] + 1]) if meant else ""
        if denial == "few" and tag_called(f"few {phrase}", tags):
            terms.append(Term(f"few {phrase}", True))
        elif denial == "few" and tag_called(f"many {phrase}", tags):
            terms += [Term(phrase, True), Term(f"many {phrase}", False)]
        elif phrase:
            terms.append(Term(phrase, not denial))
    return terms or [Term(text, True)]


class Query:
    """A text put to one index."""

    def __init__(self, index: "Index", text: str) -> None:
        self._index, self._tags = index, index.manifest.tags
        self.terms = terms_of(text, self._tags)
        self.wanted = " and ".join(term.words for term in self.terms if term.wanted)

    @cached_property
    def directions(self) -> np.ndarray:
        """For each term, the vector by which a tile that shows it differs from any aerial view."""
        texts = [BACKGROUND, *(PROMPT.format(term.words) for term in self.terms)]
        vectors = self._index.own_vectors(texts)
        return vectors[1:] - vectors[0]

    @cached_property
    def margins(self) -> np.ndarray:
        """How much better each term fits each row than the background does: (terms, whole tile or best cell, rows)."""
        whole = [self._index.scores(direction) for direction in self.directions]
        cells = [self._index.cell_scores(own).max(1) for own in self.directions] if self._index.has_cells else whole
        return np.stack([whole, cells], 1)

    def log_probabilities(self) -> np.ndarray:
        """Return the log of the probability that each row is what the text asks for."""
        return sum((self._fit(number, self._by_words(number)) for number in range(len(self.terms))), np.zeros(1))

    def penalties(self) -> np.ndarray:
        """Return the same with only what a cosine with the wanted words cannot tell: the tags, and what is unwanted."""
        total = np.zeros(len(self._index))
        for number, term in enumerate(self.terms):
            is_plain = term.wanted or tag_called(term.words, self._tags)
            total += self._fit(number, None if is_plain else self._by_words(number))
        return total

    def _by_words(self, number: int) -> np.ndarray:
        whole, cell = self.margins[number]
        return WHOLE_TILE * whole + BEST_CELL * cell + OFFSET

    def _fit(self, number: int, by_words: np.ndarray | None) -> np.ndarray:
        """Return the log of the probability that each row shows a wanted term, or does not show an unwanted one."""
        term = self.terms[number]
        named = named_in(term.words, self._tags)
        chances = [self._index.tag(tag).clip(UNLISTED, 0.999) for tag in named]
        if by_words is not None and tag_called(term.words, self._tags):
            chances = [sigmoid(logit(chances[0]) + BESIDE_A_TAG * (by_words + 1).clip(-8, 4))]
        elif by_words is not None:
            chances.append(sigmoid(by_words - OFFSET / 2 * bool(named)))  # the tags have already ruled out most tiles
        shown = np.prod(chances, 0) if chances else np.ones(len(self._index))
        return np.log((shown if term.wanted else 1 - shown).clip(1e-12))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(x, -30, 30)))


def logit(p: np.ndarray) -> np.ndarray:
    return np.log(p / (1 - p))
