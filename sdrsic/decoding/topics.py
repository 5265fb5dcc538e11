"""Captions under topics: those that an image is found to have, or those that are asked for."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sdrsic.decoding.captioner import BATCH, Captioner
from sdrsic.decoding.ensemble import Topical
from sdrsic.decoding.naming import worth_naming
from sdrsic.formats.features import Features
from sdrsic.formats.things import ASPECTS, OTHER, tag_called, thing
from sdrsic.models.tagged import DETAIL
from sdrsic.models.topic import TopicSettings
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.progress import progress, wording
from sdrsic.topics.lda import TopicModel
from sdrsic.topics.presence import found

SUGGESTED = 3  # the number of topics that are suggested for an unknown word
TAGS_OF_ASPECT = 3  # the most tags that a sentence on one aspect is told to name
PLAIN = {"length_power": 0, "repeat_penalty": 0, "stress": [1], "consensus": 0}  # the paper's search


@dataclass(frozen=True)
class TopicCaption:
    """This is one caption of an image, with the topic that it was written under."""

    caption: str
    topic: int
    words: tuple[str, ...]  # the topic's words, the likeliest first
    probability: float  # the topic's predicted share of the image's captions, or that of an aspect's likeliest tag


class TopicCaptioner:
    """This writes captions with a topic model, and checks them with the LDA model that it was trained on."""

    def __init__(self, captioner: Captioner, lda: TopicModel) -> None:
        assert isinstance(captioner.decoder, Topical) and isinstance(captioner.settings, TopicSettings)
        self.captioner, self.decoder, self.settings, self.lda = captioner, captioner.decoder, captioner.settings, lda

    def plain(self) -> Self:
        """Return the same weights, searched without the aids that the paper lacks."""
        return type(self)(self.captioner.searching(self.settings.model_copy(update=PLAIN)), self.lda)

    @property
    def threshold(self) -> float:
        return self.decoder.threshold.item()

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> np.ndarray:
        """Return each topic's probability (B, K), by Eq. 5."""
        return self.decoder.predict(self.decoder.see(features)).sigmoid().cpu().numpy()

    def found(self, features: Tensor) -> list[list[int]]:
        """Return each image's topics, the likeliest first."""
        probabilities = self.probabilities(features)
        ranked = np.argsort(-probabilities, kind="stable")
        return [
            row[chosen[row]].tolist() for row, chosen in zip(ranked, found(probabilities, self.threshold), strict=True)
        ]

    @torch.no_grad()
    def under(self, features: Tensor, topics: Sequence[Sequence[int]]) -> list[list[TopicCaption]]:
        """Write each image's caption under each of its ``topics``."""
        pairs = np.array([(image, topic) for image, wanted in enumerate(topics) for topic in wanted])
        seen, probabilities = self.decoder.see(features), self.probabilities(features)
        captions: list[list[TopicCaption]] = [[] for _ in topics]
        for block in np.split(pairs, range(BATCH, len(pairs), BATCH)):
            texts = self._on_topic(seen[to_device(block[:, 0], seen.device)], block[:, 1])
            for (image, topic), text in zip(block.tolist(), texts, strict=True):
                words = self.captioner.topics[topic]
                captions[image].append(TopicCaption(text, topic, words, float(probabilities[image, topic])))
        return captions

    def _on_topic(self, seen: Tensor, topics: np.ndarray) -> list[str]:
        """Search with each `stress` in turn until LDA gives the caption its topic. If none does, keep the first."""
        captions: dict[int, str] = {}
        off_topic = np.arange(len(topics))
        for stress in self.settings.stress:
            rows, wanted = (to_device(array, seen.device) for array in (off_topic, topics[off_topic]))
            texts = [one.caption for one in self.captioner.search(self.decoder.about(seen[rows], wanted, stress))]
            fits = topics[off_topic] == self.lda.label(texts)
            tried = zip(off_topic.tolist(), texts, fits, strict=True)
            captions |= {row: text for row, text, fit in tried if fit or row not in captions}
            if not len(off_topic := off_topic[~fits]):
                break
        return list(captions.values())

    def resolve(self, topic: int | str) -> int:
        """Return the topic with this number, or the one in which this word is likeliest."""
        count, word = len(self.captioner.topics), str(topic).strip().lower()
        if word.removeprefix("-").isdecimal():
            if len(word) > 9 or not 0 <= int(word) < count:
                raise SdrsicError(f"There is no topic {word}: this model's topics are 0 to {count - 1}.")
            return int(word)
        known = self._topic_of_words()
        if word in known:
            return known[word]
        nearest: dict[int, str] = {}
        for other in difflib.get_close_matches(word[:100], known, len(known) or 1, cutoff=0):
            nearest.setdefault(known[other], other)
        lines = (
            wording(f"\n  {other}: topic {number} ({', '.join(self.captioner.topics[number][:5])})")
            for number, other in list(nearest.items())[:SUGGESTED]
        )
        raise SdrsicError(
            f"No topic has the word {topic!r}. Give a topic's number or word. The nearest:{''.join(lines)}"
        )

    def _topic_of_words(self) -> dict[str, int]:
        probabilities, topics = self.decoder.phi.max(0)
        rows = zip(self.captioner.vocabulary.words, probabilities.tolist(), topics.tolist(), strict=True)
        return {word: topic for word, probability, topic in rows if probability}


class AspectCaptioner:
    """This writes captions with a model that follows tags. Its topics are a scene's aspects, such as its water."""

    def __init__(self, captioner: Captioner) -> None:
        assert captioner.tagger
        self.captioner, self.tagger = captioner, captioner.tagger
        self.aspects = [aspect for (aspect,) in topics_of(captioner)]
        self._of_tag = {tag: self.aspects.index(thing(tag).aspect) for tag in captioner.tag_names}

    def found(self, features: Tensor) -> list[list[int]]:
        """Return the aspects of each image's sure tags, the likeliest first."""
        sure = self.captioner.sure_tags(self.tagger.probabilities(features))
        return [list(dict.fromkeys(self._of_tag[tag] for tag in tags)) for tags in sure]

    def under(self, features: Tensor, topics: Sequence[Sequence[int]]) -> list[list[TopicCaption]]:
        """Write a sentence on each of each image's aspects. It is empty for an aspect that has no sure tag."""
        probabilities = self.tagger.probabilities(features)
        sure = self.captioner.sure_tags(probabilities)
        pairs = [(image, topic) for image, wanted in enumerate(topics) for topic in wanted]
        tags = {(image, topic): [tag for tag in sure[image] if self._of_tag[tag] == topic] for image, topic in pairs}
        asked = {pair: worth_naming(own)[:TAGS_OF_ASPECT] for pair, own in tags.items() if own}
        images = [image for image, _ in asked]
        wanted, allowed = list(asked.values()), [sure[image] for image in images]
        written = self.captioner.write_about(features[images], wanted, allowed, DETAIL) if asked else []
        texts = dict(zip(asked, (one.caption for one in written), strict=True))
        captions: list[list[TopicCaption]] = [[] for _ in topics]
        for image, topic in pairs:
            chance = probabilities[image, [own == topic for own in self._of_tag.values()]].max().item()
            captions[image].append(TopicCaption(texts.get((image, topic), ""), topic, (self.aspects[topic],), chance))
        return captions

    def resolve(self, topic: int | str) -> int:
        """Return the aspect with this number or name, or that of the thing that these words name."""
        word = str(topic).strip().lower()
        known = {name: place for place, aspect in enumerate(self.aspects) for name in (str(place), aspect)}
        if word in known:
            return known[word]
        if tag := tag_called(word, self.captioner.tag_names):
            return self._of_tag[tag]
        raise SdrsicError(f"There is no topic {topic!r}. Give one of {', '.join(self.aspects)}, or the name of a tag.")


def topics_of(captioner: Captioner) -> list[tuple[str, ...]]:
    """Return each topic's words. For a model that can name its tags, a topic's one word is the name of an aspect."""
    aspects = {thing(tag).aspect for tag in captioner.tag_names if captioner.follows_tags and captioner.naming.phrases}
    return list(captioner.topics) or [(aspect,) for aspect in (*ASPECTS, OTHER) if aspect in aspects]


def topic_captioner(captioner: Captioner, folder: Path) -> TopicCaptioner | AspectCaptioner:
    """Return the object that writes captions under topics for the model in this folder."""
    if captioner.follows_tags and not captioner.naming.phrases:
        raise SdrsicError(
            "This model has no topics, because its training captions name none of its tags "
            f"({some(captioner.tag_names)}). Train it on captions that name the things in the `tags` column."
        )
    if not topics_of(captioner):
        raise SdrsicError(
            f"This model is a `{captioner.settings.architecture}` that has no topics. "
            "Use the ready model, or one that grid.models.topic trained."
        )
    return TopicCaptioner(captioner, TopicModel.load(folder)) if captioner.topics else AspectCaptioner(captioner)


def without_repeats(captions: Sequence[TopicCaption]) -> list[TopicCaption]:
    """Keep each distinct caption once, under the first topic that gave it."""
    distinct: dict[str, TopicCaption] = {}
    for caption in captions:
        distinct.setdefault(caption.caption, caption)
    return list(distinct.values())


def topic_predictions(
    captioner: TopicCaptioner, features: Features, names: list[str], given: list[list[int]]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each image and topic: those predicted, the likeliest first, and then the other ``given`` ones."""
    plain = captioner.plain()
    with progress("Captioning by topic", len(features)) as advance:
        for block in features.blocks(BATCH):
            predicted = captioner.found(features[block])
            wanted = [list(dict.fromkeys(own + given[image])) for image, own in zip(block, predicted, strict=True)]
            searched = (search.under(features[block], wanted) for search in (captioner, plain))
            for image, own, captions, unaided in zip(block, predicted, *searched, strict=True):
                for aided, other in zip(captions, unaided, strict=True):
                    yield {
                        "file_name": names[image],
                        "topic": aided.topic,
                        "probability": round(aided.probability, 4),
                        "predicted": aided.topic in own,
                        "caption": aided.caption,
                        "plain_caption": other.caption,
                    }
            advance(len(block))
