"""A model folder and its encoder, applied to images and scenes."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import cast

import numpy as np
import torch
from PIL import Image

from sdrsic.decoding.captioner import Captioner, say_cut
from sdrsic.decoding.consensus import UNIFORM
from sdrsic.decoding.matching import Matcher
from sdrsic.decoding.topics import TopicCaption
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_batches, encode_images, encode_one
from sdrsic.encoders.weights import is_downloaded
from sdrsic.formats.model_folder import ABOUT
from sdrsic.imagery.images import ImageLike
from sdrsic.imagery.pixels import ImagerySettings, Notes
from sdrsic.inference.batch import Step, name_of
from sdrsic.inference.describing import draw_attention, under_topics, with_confidence
from sdrsic.inference.output import Row
from sdrsic.models.base import DecoderSettings
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say
from sdrsic.topics.lda import TopicModel

UNCALIBRATED = (
    "its confidence is uncalibrated: it tells how readily the model wrote a caption, and not how likely that is to be "
    "right. A model that is trained again gets a calibrated one."
)


class Model:
    """A trained captioner with the encoder that it was trained on. Get one from ``load`` or ``train``."""

    def __init__(
        self, encoder: Encoder, captioner: Captioner, lda: TopicModel | None = None, folder: Path = Path()
    ) -> None:
        self.encoder, self.captioner, self.lda, self.folder = encoder, captioner, lda, folder
        self._notes = Notes()

    def caption(self, image: ImageLike) -> str:
        """Caption one image: a path, a PIL image or an array."""
        return self.caption_many([_single(image, "caption")])[0]

    def caption_many(self, images: Iterable[ImageLike]) -> list[str]:
        """Caption several images, in order. This is faster than one at a time."""
        if isinstance(images, str) or getattr(images, "ndim", 4) < 4:
            raise TypeError("caption_many() takes several images; see caption()")
        return [row["caption"] for row in self._rows(images, 0)]

    def describe(self, images: ImageLike | Iterable[ImageLike], *, min_confidence: float = 0) -> list[Row]:
        """A dict for each image, with its ``caption`` and ``confidence``, after the ``image`` if that is a path.

        Below ``min_confidence`` the caption is empty.
        """
        self.say_uncalibrated()
        given = cast(Iterable[ImageLike], [images] if _is_single(images) else images)
        images, names = tee(given)
        paths = ({"image": os.fspath(name)} if isinstance(name, str | os.PathLike) else {} for name in names)
        return [path | row for row, path in zip(self._rows(images, min_confidence), paths, strict=True)]

    def caption_scene(
        self,
        path: str | os.PathLike[str],
        *,
        tile: int | None = None,
        overlap: int = 0,
        bbox: Sequence[float] | None = None,
        min_confidence: float = 0,
    ) -> list[Row]:
        """The same for each tile of a raster, with its ``x``, ``y``, ``width``, ``height`` and GeoJSON ``geometry``."""
        from sdrsic.imagery.ground import Box
        from sdrsic.inference.scenes import Scenes

        self.say_uncalibrated()
        describe, rows = with_confidence(self.captioner, min_confidence), []
        box = None if bbox is None else Box.parse(" ".join(map(str, bbox)))
        scenes = Scenes([os.fspath(path)], self.encoder, tile, overlap, box, None, self.captioner.tile_metres)
        for places, features in encode_batches(self.encoder, _readable(scenes.steps(0)), name_of):
            rows += [place | row for place, (row,) in zip(places, describe(features), strict=True)]
        return rows

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.captioner, self.encoder.about)

    def say_uncalibrated(self) -> None:
        if not self.captioner.calibration:
            self._notes.tell(self.folder.name, [UNCALIBRATED])

    def _rows(self, images: Iterable[ImageLike], least: float) -> Iterator[Row]:
        describe, lengths = with_confidence(self.captioner, least), Counter[int]()
        for batch in encode_images(self.encoder, images):
            for (row,) in describe(batch):
                lengths[len(row["caption"].split())] += 1
                yield row
        say_cut(self.captioner.settings, lengths, self.folder)

    def draw_attention(self, image: ImageLike) -> Image.Image:
        """The image, followed by a copy for each word of its caption that shows where that word looked."""
        look = with_confidence(self.captioner, attention=True)
        pixels = self.encoder.pixels(_single(image, "draw_attention"))
        [[row]] = look(encode_one(self.encoder, pixels))
        return draw_attention(Image.fromarray(pixels), row["caption"], row["attention"])

    @property
    def topics(self) -> list[tuple[str, ...]]:
        """Each topic's words, by its number. A model that takes no topics has none."""
        return list(self.captioner.topics)

    def caption_topics(self, image: ImageLike) -> list[TopicCaption]:
        """One caption for each topic found in the image, the likeliest first, without repeats."""
        under = under_topics(self.captioner, self.lda)
        return under(*encode_images(self.encoder, [_single(image, "caption_topics")]))[0]

    def caption_topic(self, image: ImageLike, topic: int | str) -> TopicCaption:
        """The caption under one topic, given by its number or by a word."""
        under = under_topics(self.captioner, self.lda, topic)
        return under(*encode_images(self.encoder, [_single(image, "caption_topic")]))[0][0]


def _is_single(image: object) -> bool:
    return isinstance(image, str | os.PathLike | Image.Image) or (isinstance(image, np.ndarray) and image.ndim < 4)


def _single(image: ImageLike, method: str) -> ImageLike:
    if not _is_single(image):
        hint = "; see caption_many()" if method == "caption" else ""
        raise TypeError(f"{method}() takes one path, PIL image or array, not {type(image).__name__}{hint}")
    return image


def _readable(steps: Iterable[Step]) -> Iterator[tuple[Row, np.ndarray]]:
    for place, pixels in steps:
        if isinstance(pixels, SdrsicError):
            raise pixels
        if pixels is not None:
            yield place, pixels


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
