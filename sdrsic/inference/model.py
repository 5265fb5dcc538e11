"""A model folder and its encoder, applied to images: their captions, and pictures of where each word looked."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sdrsic.decoding.captioner import Captioner, say_cut
from sdrsic.decoding.consensus import UNIFORM
from sdrsic.decoding.topics import TopicCaption, TopicCaptioner, without_repeats
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images
from sdrsic.encoders.weights import is_downloaded
from sdrsic.formats.model_folder import ABOUT
from sdrsic.imagery.images import ImageLike
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.models.base import DecoderSettings
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say
from sdrsic.topics.lda import TopicModel

PANEL, LABEL, GAP, ACROSS = 176, 30, 8, 6
SHADE = 0.15  # the brightness of what a word does not look at


class Model:
    """A trained captioner with the encoder that it was trained on. Get one from ``load`` or ``train``."""

    def __init__(
        self, encoder: Encoder, captioner: Captioner, lda: TopicModel | None = None, folder: Path = Path()
    ) -> None:
        self.encoder, self.captioner, self.lda, self.folder = encoder, captioner, lda, folder

    def caption(self, image: ImageLike) -> str:
        """Caption one image: a path or a PIL image."""
        return self.caption_many([_single(image, "caption")])[0]

    def caption_many(self, images: Iterable[ImageLike]) -> list[str]:
        """Caption several images, in order. This is faster than one at a time."""
        if isinstance(images, str):
            raise TypeError("caption_many() takes several images; see caption()")
        captions = [text for batch in encode_images(self.encoder, images) for text, _ in with_confidence(self)(batch)]
        say_cut(self.captioner.settings, Counter(len(text.split()) for text in captions), self.folder)
        return captions

    def draw_attention(self, image: ImageLike) -> Image.Image:
        """The image, followed by a copy for each word of its caption that shows where that word looked."""
        look, pixels = with_attention(self), self.encoder.pixels(_single(image, "draw_attention"))
        [(caption, maps)] = look(self.encoder.encode(np.stack([pixels])))
        return draw_attention(Image.fromarray(pixels), caption, maps)

    @property
    def topics(self) -> list[tuple[str, ...]]:
        """Each topic's words, by its number. A model that takes no topics has none."""
        return list(self.captioner.topics)

    def caption_topics(self, image: ImageLike) -> list[TopicCaption]:
        """One caption for each topic found in the image, the likeliest first, without repeats."""
        return with_topics(self)(*encode_images(self.encoder, [_single(image, "caption_topics")]))[0]

    def caption_topic(self, image: ImageLike, topic: int | str) -> TopicCaption:
        """The caption under one topic, given by its number or by a word."""
        return with_topics(self, topic)(*encode_images(self.encoder, [_single(image, "caption_topic")]))[0][0]


def _single(image: ImageLike, method: str) -> ImageLike:
    if not isinstance(image, str | os.PathLike | Image.Image):
        hint = "; see caption_many()" if method == "caption" else ""
        raise TypeError(f"{method}() takes a path or a PIL image, not {type(image).__name__}{hint}")
    return image


# Three ways to caption a batch of features. Each refuses a model that cannot do it before any image is read.


def with_confidence(model: Model) -> Callable[[np.ndarray], list[tuple[str, float]]]:
    return lambda batch: model.captioner.caption_scored(_sent(model, batch))


def with_attention(model: Model) -> Callable[[np.ndarray], list[tuple[str, np.ndarray]]]:
    captioner = model.captioner
    if not captioner.attends:
        raise SdrsicError(
            f"This model is a `{captioner.settings.architecture}`, which has no attention to draw. "
            "Use an `attention` or `transformer` model."
        )

    def look(batch: np.ndarray) -> list[tuple[str, np.ndarray]]:
        features = _sent(model, batch)
        captions = captioner.caption(features)
        return list(zip(captions, captioner.look(features, captions), strict=True))

    return look


def with_topics(model: Model, topic: int | str | None = None) -> Callable[[np.ndarray], list[list[TopicCaption]]]:
    """Under ``topic``, or else under those that each image is found to have."""
    if model.lda is None:
        raise SdrsicError(
            f"This model is a `{model.captioner.settings.architecture}`, which has no topics. "
            "Use one that grid.models.topic trained."
        )
    captioner = TopicCaptioner(model.captioner, model.lda)
    asked = None if topic is None else captioner.resolve(topic)

    def under(batch: np.ndarray) -> list[list[TopicCaption]]:
        features = _sent(model, batch)
        wanted = captioner.found(features) if asked is None else [[asked]] * len(features)
        return list(map(without_repeats, captioner.under(features, wanted)))

    return under


def _sent(model: Model, features: np.ndarray) -> Tensor:
    """On the device, and without a grid that the captioner does not read."""
    captioner = model.captioner
    return to_device(features if captioner.attends else features[:, : captioner.width], model.encoder.device)


def open_model(
    folder: Path, device: torch.device, copies: Sequence[str], imagery: ImagerySettings, search: dict[str, int]
) -> Model:
    """``copies`` are local weights for the encoder's networks. ``imagery`` and ``search`` override the model's own."""
    captioner = _searching(Captioner.load(folder, device), search, folder)
    parts = [captioner.encoder, *captioner.encoder.get("joined", [])]
    if copies and len(copies) != len(parts):
        names = " and ".join(str(part.get("weights")) for part in parts)
        raise SdrsicError(f"{folder} was trained on {names}. Give one copy of the weights for each, in that order.")
    found = copies or [_locate(str(part.get("weights")), folder) for part in parts]
    first, *joined = (part | {"weights": place} for part, place in zip(parts, found, strict=True))
    encoder = Encoder.from_about(first | {"joined": joined}, folder / ABOUT, device, imagery)
    return Model(encoder, captioner, TopicModel.load(folder) if captioner.topics else None, folder.absolute())


def _searching(captioner: Captioner, search: dict[str, int], folder: Path) -> Captioner:
    settings = captioner.settings
    if not search:
        return captioner
    if not isinstance(settings, DecoderSettings):
        raise SdrsicError(f"{folder} is a `{settings.architecture}`, which retrieves captions and has no search.")
    if "beam" in search and search.get("consensus"):
        raise SdrsicError("A consensus takes the place of the beam search. Give one of the two.")
    asked = settings.parse(settings.model_dump() | {"consensus": 0} | search, "", Path("The search"))
    if asked.consensus and not captioner.rarity:
        say(f"{folder} does not hold its training captions' n-grams, so the consensus weighs all n-grams alike.")
        captioner.rarity = UNIFORM
    return captioner.searching(asked)


def _locate(weights: str, folder: Path) -> str:
    """A relative path in params.yaml is relative to the workspace, which is one of the model's parent folders."""
    for root in (*folder.resolve().parents, Path()):
        if (path := root / Path(weights).expanduser()).exists():
            return str(path)
    if is_downloaded(weights):
        return weights
    raise SdrsicError(
        f"{folder} was trained on the encoder weights {weights}, which are not here. Give --weights PATH."
    )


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
