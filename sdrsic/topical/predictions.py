"""What the by-topic protocol needs of a topic model."""

from collections.abc import Iterator
from typing import Any

from sdrsic.captioners.base import BATCH
from sdrsic.formats.features import Features
from sdrsic.runtime.progress import progress
from sdrsic.topical.captions import TopicCaptioner


def predictions(
    captioner: TopicCaptioner, features: Features, names: list[str], given: list[list[int]]
) -> Iterator[dict[str, Any]]:
    """A row for each image and topic: those predicted, the likeliest first, and then the other ``given`` ones."""
    plain = captioner.plain()
    with progress("Captioning by topic", len(features)) as advance:
        for block in features.blocks(BATCH):
            predicted = captioner.found(features[block])
            wanted = [list(dict.fromkeys(own + given[image])) for image, own in zip(block, predicted, strict=True)]
            searched = (search.under(features[block], wanted) for search in (captioner, plain))
            for image, own, captions, unaided in zip(block, predicted, *searched, strict=True):
                for found, other in zip(captions, unaided, strict=True):
                    yield {
                        "file_name": names[image],
                        "topic": found.topic,
                        "probability": round(found.probability, 4),
                        "predicted": found.topic in own,
                        "caption": found.caption,
                        "plain_caption": other.caption,
                    }
            advance(len(block))
