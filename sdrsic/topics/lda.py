"""Fitting LDA to the training captions (section 3.3 of the topic paper)."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from sdrsic.core.errors import SdrsicError
from sdrsic.core.params import Settings
from sdrsic.runtime import say
from sdrsic.topics.model import TopicModel
from sdrsic.topics.terms import lexicon, term, terms

SHOWN = 10  # words that describe a topic

Count = Annotated[int, Field(ge=2, le=1000)]


class LdaSettings(Settings):
    count: Count = 20
    count_for: dict[str, Count] = {}  # by dataset, in place of `count`
    alpha: float = Field(default=0.1, ge=0.01, le=100)
    beta: float = Field(default=0.01, ge=0.01, le=100)
    passes: int = Field(default=6, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)


def fit_lda(captions: Sequence[str], dataset: str, settings: LdaSettings) -> TopicModel:
    """Topics, numbered from the largest down.

    The fit is in batch mode and on one core: gensim's online fit leaves most captions between two topics, and its
    multicore fit varies under a fixed seed.
    """
    from gensim.models import LdaModel

    spelling = _spellings(captions)
    if not spelling:
        raise SdrsicError(f"{dataset} has no topics: its training captions hold only stop words and numbers.")
    names = sorted(spelling)
    ids = {name: index for index, name in enumerate(names)}
    bags = [sorted(Counter(ids[name] for name in terms(caption)).items()) for caption in captions]
    count = settings.count_for.get(dataset, settings.count)
    say(f"{dataset}: fitting {count} topics to {len(bags):,} captions")
    logging.getLogger("gensim").setLevel(logging.ERROR)
    lda = LdaModel(
        bags,
        count,
        dict(enumerate(names)),
        chunksize=len(bags),
        passes=settings.passes,
        update_every=0,
        eval_every=None,
        alpha=settings.alpha,
        eta=settings.beta,
        random_state=settings.seed,
        dtype=np.float64,
    )

    counts = lda.state.get_lambda()
    known = {word: ids[name] for word, name in lexicon({word for text in captions for word in text.split()}).items()}
    sizes = np.bincount(TopicModel(names, known, counts, settings.alpha, []).label(captions), minlength=len(counts))
    counts = counts[np.argsort(-sizes, kind="stable")]
    words = [[spelling[names[index]] for index in _likeliest(row, settings.beta)] for row in counts]
    return TopicModel(names, known, counts, settings.alpha, words)


def _spellings(captions: Sequence[str]) -> dict[str, str]:
    """Each term's commonest word. A lemma can mislead: that of "building" is "build"."""
    counts = Counter(word for caption in captions for word in caption.split())
    return {lemma: word for word, _ in reversed(counts.most_common()) if (lemma := term(word))}


def _likeliest(counts: np.ndarray, beta: float) -> list[int]:
    """The best term, and those after it that the topic has used at least once."""
    best, *rest = np.argsort(-counts, kind="stable")[:SHOWN].tolist()
    return [best, *(index for index in rest if counts[index] >= 1 + beta)]
