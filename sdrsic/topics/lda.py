"""What LDA sees of a caption: the lemmas of its content words."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import say
from sdrsic.topics.model import Assignments, TopicModel


@cache
def _english() -> tuple[set[str], dict[str, str]]:
    from spacy.lang.en.stop_words import STOP_WORDS
    from spacy.util import load_language_data, registry

    return STOP_WORDS, dict(load_language_data(registry.lookups.get("en")["lemma_lookup"]))


def term(word: str) -> str | None:
    """A tokenized word's lemma, or None for a stop word or a symbol."""
    stop_words, lemmas = _english()
    lemma = lemmas.get(word, word).lower()
    is_word = word[0].isalnum() and any(map(str.isalpha, word))
    return lemma if is_word and word not in stop_words else None


def terms(caption: str) -> list[str]:
    return [lemma for word in caption.split() if (lemma := term(word))]


def lexicon(words: Iterable[str]) -> dict[str, str]:
    """These words' terms, each under every word that stands for it. With this, inference does without spaCy."""
    own = {word: lemma for word in words if (lemma := term(word))}
    known = set(own.values())
    return own | {word: lemma for word in (*_english()[1], *known) if (lemma := term(word)) and lemma in known}


# Fitting LDA to the training captions (section 3.3 of the topic paper).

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


# The topics, described for a reader.


def coherence(model: TopicModel, captions: Sequence[str]) -> list[float | None]:
    """The mean NPMI of each topic's pairs of words: -1 if they never share a caption, 0 by chance, 1 if always."""
    from gensim.corpora import Dictionary
    from gensim.models import CoherenceModel

    texts = [[model.terms[term] for term in model.bag(caption)] for caption in captions]
    topics = [[model.terms[model.lexicon[word]] for word in words] for words in model.words if len(words) > 1]
    if not topics:
        return [None] * len(model)
    measure = CoherenceModel(
        topics=topics,
        texts=texts,
        dictionary=Dictionary(texts),
        coherence="c_npmi",
        window_size=max(map(len, texts)) + 1,
        processes=1,
    )
    values = iter(measure.get_coherence_per_topic())
    return [round(float(next(values)), 3) if len(words) > 1 else None for words in model.words]


def describe(
    model: TopicModel, known: Assignments, captions: Sequence[str]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """One row per topic, and figures for the whole model."""
    sizes, scores = Counter(topic for topics in known.captions.values() for topic in topics), coherence(model, captions)
    rows = [
        {"topic": topic, "captions": sizes[topic], "coherence": score, "words": " ".join(words)}
        for topic, (score, words) in enumerate(zip(scores, model.words, strict=True))
    ]
    measured = [score for topic, score in enumerate(scores) if sizes[topic] and score is not None]
    mean = round(fmean(measured), 3) if measured else None
    return rows, {"topics": len(model), "used": len(sizes), "coherence": mean, "tied_captions": known.tied}
