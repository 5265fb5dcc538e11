"""A query judges how well each row of an index fits a text, before anyone has labelled a tile.

A text is split into terms, each of which is wanted or unwanted: "houses without pools" wants one and not the other. A
term is judged by the rows' tags where it names some, and by the encoder's own words otherwise.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdrsic.formats.things import WORD, named_in, tag_called

if TYPE_CHECKING:
    from sdrsic.indexing.index import Index

DENIALS = {"no", "not", "without", "few"}
JOINTS = {",", "and", "or", "nor", "but", "with"}
FILLER = {"a", "an", "the", "any", "some", "all", "very", "only", "there", "is", "are", "has", "have", "that", "where"}
FILLER |= {"area", "areas", "place", "places", "tile", "tiles", "in", "on", "at", "of", "near", "beside"} | JOINTS

PROMPT, BACKGROUND = "a satellite image of {}.", "a satellite image."
# A logistic regression from a term's margins over the background, in the whole tile and in its best cell, to the
# log-odds that the tile shows it. `python -m benchmarks.find --fit` gives these on the validation descriptions.
WHOLE_TILE, BEST_CELL, OFFSET = 11.1, 45.6, -2.6
UNLISTED = 0.02  # the probability that stands for a tag which a row does not list
BESIDE_A_TAG = 0.25  # the weight of the words' log-odds where a tag means the same


class Term(NamedTuple):
    words: str
    wanted: bool


def terms_of(text: str, tags: Sequence[str]) -> list[Term]:
    """Split a text at "no", "not", "without" and "few". A text without those words is one wanted term."""
    words = re.findall(f"{WORD.pattern}|,", text.lower())
    clauses: list[tuple[str, list[str]]] = [("", [])]
    for before, word in zip(["", *words], words, strict=False):
        denial = clauses[-1][0]
        if word in DENIALS and (before, word) != ("a", "few"):
            clauses.append((word, []))
        elif denial and word in JOINTS:  # "without pools or cars" denies both, and "no pools and many cars" only one
            clauses.append((denial if word in (",", "or", "nor") or (word, denial) == ("and", "without") else "", []))
        else:
            clauses[-1][1].append(word)
    if len(clauses) == 1:
        return [Term(text, True)]
    terms = []
    for denial, own in clauses:
        meant = [place for place, word in enumerate(own) if word not in FILLER]
        phrase = " ".join(own[meant[0] : meant[-1] + 1]).replace(" ,", ",") if meant else ""
        if denial == "few" and tag_called(f"few {phrase}", tags):
            terms.append(Term(f"few {phrase}", True))
        elif denial == "few" and tag_called(f"many {phrase}", tags):
            terms += [Term(phrase, True), Term(f"many {phrase}", False)]
        elif phrase:
            terms.append(Term(phrase, not denial))
    return terms or [Term(text, True)]


class Query:
    """This scores the rows of one index against the terms of one text."""

    def __init__(self, index: "Index", text: str) -> None:
        self._index, self._tags = index, index.manifest.tags
        self.terms = terms_of(text, self._tags)
        self.wanted = " and ".join(term.words for term in self.terms if term.wanted)

    @cached_property
    def directions(self) -> np.ndarray:
        """Return, for each term, the vector by which a tile that shows it differs from any aerial view."""
        texts = [BACKGROUND, *(PROMPT.format(term.words) for term in self.terms)]
        vectors = self._index.space.own_texts(texts)
        return vectors[1:] - vectors[0]

    @cached_property
    def margins(self) -> np.ndarray:
        """Return how much better each term fits each row than the background does.

        The shape is (terms, 2, rows), with one margin for the whole tile and one for its best cell.
        """
        whole = [self._index.own_scores(direction) for direction in self.directions]
        cells = [self._index.cell_scores(own).max(1) for own in self.directions] if self._index.has_cells else whole
        return np.stack([whole, cells], 1)

    def log_probabilities(self) -> np.ndarray:
        """Return the log of the probability that each row is what the text asks for."""
        shown = ((self._shown(number), term.wanted) for number, term in enumerate(self.terms))
        return np.log([(own if wanted else 1 - own).clip(1e-12) for own, wanted in shown]).sum(0)

    def penalties(self) -> np.ndarray:
        """Return the log-probability that each row has the wanted tags and lacks the unwanted terms.

        A search adds this to its cosine with the wanted words, which can tell neither.
        """
        total = np.zeros(len(self._index))
        for number, term in enumerate(self.terms):
            by_tags = self._by_tags(term.words)
            if term.wanted:
                total += np.log(np.nan_to_num(by_tags, nan=0.5)) if named_in(term.words, self._tags) else 0
            else:
                is_told = self._is_tags(term.words) and not np.isnan(by_tags).any()
                total += np.log((1 - (by_tags if is_told else self._shown(number))).clip(1e-12))
        return total

    def _shown(self, number: int) -> np.ndarray:
        """Return the probability that each row shows a term. A row without tags is judged by the words alone."""
        words, (whole, cell) = self.terms[number].words, self.margins[number]
        by_words, by_tags = WHOLE_TILE * whole + BEST_CELL * cell + OFFSET, self._by_tags(words)
        if self._is_tags(words):
            shown = sigmoid(logit(by_tags) + BESIDE_A_TAG * (by_words + 1).clip(-8, 4))
        else:  # any tags that the words name have already ruled out most tiles
            shown = by_tags * sigmoid(by_words - OFFSET / 2 * bool(named_in(words, self._tags)))
        return np.where(np.isnan(by_tags), sigmoid(by_words), shown)

    def _is_tags(self, words: str) -> bool:
        """Tell whether the words say no more than a tag does, or than a choice of tags does."""
        return all(tag_called(choice, self._tags) for choice in _choices(words))

    def _by_tags(self, words: str) -> np.ndarray:
        """Return the probability that a row has all the tags that one of the words' choices names."""
        lacks_all = np.ones(len(self._index))
        for choice in _choices(words):
            chances = [self._index.tag(tag).clip(UNLISTED, 0.999) for tag in named_in(choice, self._tags)]
            lacks_all *= 1 - np.prod(chances, 0)
        return (1 - lacks_all).clip(max=0.999)


def _choices(words: str) -> list[str]:
    """Split "pools, ponds or lakes" into its three choices."""
    return re.split(r",? or |, ", words.lower()) if " or " in words.lower() else [words]


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(x, -30, 30)))


def logit(p: np.ndarray) -> np.ndarray:
    return np.log(p / (1 - p))
