"""The topics, described for a reader."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sdrsic.topics.assignments import Assignments
from sdrsic.topics.model import TopicModel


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
