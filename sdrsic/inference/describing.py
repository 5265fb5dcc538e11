"""From a batch of features to rows of captions: with their confidence, by topic, or with where each word looked.

Each way refuses a model that cannot do it before any image is read.
"""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.topics import TopicCaption, TopicCaptioner, without_repeats
from sdrsic.inference.output import Row
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.topics.lda import TopicModel

PANEL, LABEL, GAP, ACROSS = 176, 30, 8, 6
SHADE = 0.15  # the brightness of what a word does not look at

Describe = Callable[[np.ndarray], list[list[Row]]]  # from a batch of features to each image's captions


def with_confidence(captioner: Captioner, least: float = 0, attention: bool = False) -> Describe:
    """A caption with a confidence below ``least`` is left empty."""
    if not 0 <= least <= 1:
        raise SdrsicError(f"--min-confidence is {least}: it should be from 0 to 1.")
    if attention and not captioner.attends:
        raise SdrsicError(
            f"This model is a `{captioner.settings.architecture}`, which has no attention to draw. "
            "Use an `attention` or `transformer` model."
        )

    def describe(batch: np.ndarray) -> list[list[Row]]:
        features = _sent(captioner, batch)
        scored = [(text, round(chance, 4)) for text, chance in captioner.caption_scored(features)]
        rows: list[Row] = [
            {"caption": text if chance >= least else "", "confidence": chance} for text, chance in scored
        ]
        if attention:
            for row, maps in zip(rows, captioner.look(features, [text for text, _ in scored]), strict=True):
                row["attention"] = maps
        return [[row] for row in rows]

    return describe


def under_topics(
    captioner: Captioner, lda: TopicModel | None, topic: int | str | None = None
) -> Callable[[np.ndarray], list[list[TopicCaption]]]:
    """Under ``topic``, or else under those that each image is found to have."""
    if lda is None:
        raise SdrsicError(
            f"This model is a `{captioner.settings.architecture}`, which has no topics. "
            "Use one that grid.models.topic trained."
        )
    topical = TopicCaptioner(captioner, lda)
    asked = None if topic is None else topical.resolve(topic)

    def under(batch: np.ndarray) -> list[list[TopicCaption]]:
        features = _sent(captioner, batch)
        wanted = topical.found(features) if asked is None else [[asked]] * len(features)
        return list(map(without_repeats, topical.under(features, wanted)))

    return under


def with_topics(captioner: Captioner, lda: TopicModel | None, topic: str | None) -> Describe:
    under = under_topics(captioner, lda, topic)
    return lambda batch: [
        [vars(caption) | {"probability": round(caption.probability, 4)} for caption in found] for found in under(batch)
    ]


def _sent(captioner: Captioner, features: np.ndarray) -> Tensor:
    """On the device, and without a grid that the captioner does not read."""
    return to_device(features if captioner.attends else features[:, : captioner.width], captioner.device)


def draw_attention(image: Image.Image, caption: str, maps: np.ndarray) -> Image.Image:
    """The image, and then a copy for each word that is lit by its map, (words, side, side)."""
    plain = np.asarray(image.resize((PANEL, PANEL), Image.Resampling.LANCZOS))
    panels = [("", plain), *((word, _lit(plain, one)) for word, one in zip(caption.split(), maps, strict=True))]
    across, step = min(ACROSS, len(panels)), (PANEL + GAP, PANEL + LABEL + GAP)
    sheet = Image.new("RGB", (GAP + across * step[0], GAP + math.ceil(len(panels) / across) * step[1]), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for place, (word, pixels) in enumerate(panels):
        x, y = GAP + place % across * step[0], GAP + place // across * step[1]
        sheet.paste(Image.fromarray(pixels), (x, y))
        pen.text((x + PANEL / 2, y + PANEL + LABEL / 2), word, "black", font, anchor="mm")
    return sheet


def _lit(pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    light = Image.fromarray(weights / weights.max()).resize((PANEL, PANEL), Image.Resampling.BICUBIC)
    return (pixels * (SHADE + (1 - SHADE) * np.asarray(light).clip(0, 1))[:, :, None]).astype(np.uint8)
