"""How topic models are evaluated, as in sections 4.2 and 4.4 of the topic paper (Zhou, Mao and Wang 2017).

The topics that an image is found to have are set against those of its references. Its captions are scored against its
references grouped by topic, which is the protocol of the paper's Table 1.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from sdrsic.formats.dataset import Captions
from sdrsic.metrics.base import DECIMALS
from sdrsic.metrics.bleu import BleuMetric
from sdrsic.metrics.scorer import Scorer
from sdrsic.topics.lda import TopicModel
from sdrsic.topics.presence import f1, one_recall, present


class Group(NamedTuple):
    """A group holds the references of one image that share a topic."""

    image: str
    topic: int
    references: list[str]


@dataclass
class ByTopicScorer:
    """This scores captions against each group of a split's references."""

    model: TopicModel
    references: Captions
    scorer: Scorer

    def __post_init__(self) -> None:
        self.labels = self.model.label_images(self.references)
        grouped = defaultdict(list)
        for (image, texts), topics in zip(self.references.items(), self.labels, strict=True):
            for text, topic in zip(texts, topics, strict=True):
                grouped[image, topic].append(text)
        self.groups = [Group(*key, texts) for key, texts in grouped.items()]
        self.grouping = {"groups_per_image": len(self.groups) / len(self.references)}

    def single(self, captions: dict[str, str]) -> dict[str, float]:
        """Score a model that writes one caption for an image, by repeating it for each of the image's groups."""
        return _rounded(self._scores([captions[group.image] for group in self.groups]) | self.grouping)

    def several(self, rows: list[dict[str, Any]]) -> dict[str, float]:
        """Score a topic model, whose ``rows`` hold a caption for each image and topic.

        For the main scores, the model is given each group's topic. For the ``predicted_`` scores it is not, and a group
        whose topic it missed gets its likeliest topic's caption. The ``plain_`` scores are those of its search without
        aids.
        """
        under = {(row["file_name"], row["topic"]): row for row in rows}
        given = [under[image, topic] for image, topic, _ in self.groups]
        predicted: dict[str, dict[int, str]] = {image: {} for image in self.references}
        for row in rows:
            if row["predicted"]:
                predicted[row["file_name"]][row["topic"]] = row["caption"]
        own = [predicted[image].get(topic, next(iter(predicted[image].values()))) for image, topic, _ in self.groups]
        chosen = present([list(topics) for topics in predicted.values()], len(self.model))
        truth = present(self.labels, len(self.model))
        return _rounded(
            self._scores([row["caption"] for row in given])
            | self.grouping
            | {"topic_f1": f1(chosen, truth), "one_recall": one_recall(chosen, truth)}
            | diversity([list(topics.values()) for topics in predicted.values()])
            | {f"predicted_{name}": value for name, value in self._scores(own).items()}
            | {f"plain_{name}": value for name, value in self._scores([row["plain_caption"] for row in given]).items()}
        )

    def _scores(self, captions: list[str]) -> dict[str, float]:
        """Score one caption for each group, and add the percentage that LDA gives their group's topic."""
        kept = (label == group.topic for label, group in zip(self.model.label(captions), self.groups, strict=True))
        scores = self.scorer.score(captions, [group.references for group in self.groups])
        return scores | {"topic_consistency": 100 * fmean(kept)}


def diversity(images: Sequence[Sequence[str]]) -> dict[str, float]:
    """Measure how varied each image's captions are, given one caption for each topic that was found.

    Self-BLEU scores each caption against the image's others, so lower is more varied. It is left out if no image has
    two topics.
    """
    figures = {
        "topics_per_image": fmean(map(len, images)),
        "captions_per_image": fmean(len(set(row)) for row in images),
    }
    pairs = [(row[n], [*row[:n], *row[n + 1 :]]) for row in images if len(row) > 1 for n in range(len(row))]
    if pairs:
        captions, others = zip(*pairs, strict=True)
        figures["self_bleu4"] = float(BleuMetric.scores(BleuMetric().statistics(captions, others).sum(axis=0))["bleu4"])
    return figures


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: round(value, DECIMALS) for name, value in scores.items()}
