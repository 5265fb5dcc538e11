"""Loading a model folder and captioning images with it."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from torch import Tensor

from sdrsic.captioners.base import ABOUT, BaseCaptioner
from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.loading import load_captioner
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images
from sdrsic.encoders.weights import is_downloaded
from sdrsic.imagery.images import ImageLike
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.inference.attention import draw_attention
from sdrsic.runtime.devices import pick_device, to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.topical.captions import TopicCaption, TopicCaptioner, without_repeats
from sdrsic.topics.model import TopicModel

Place = str | os.PathLike[str]


class Model:
    """A trained captioner with the encoder that it was trained on. Get one from ``load``."""

    def __init__(self, encoder: Encoder, captioner: BaseCaptioner, lda: TopicModel | None = None) -> None:
        self._encoder, self._captioner, self._lda = encoder, captioner, lda

    def caption(self, image: ImageLike) -> str:
        """Caption one image: a path or a PIL image."""
        return self.caption_many([_single(image, "caption")])[0]

    def caption_many(self, images: Iterable[ImageLike]) -> list[str]:
        """Caption several images, in order. This is faster than one at a time."""
        if isinstance(images, str):
            raise TypeError("caption_many() takes several images; see caption()")
        return [text for batch in encode_images(self._encoder, images) for text, _ in self._scored(batch)]

    def draw_attention(self, image: ImageLike) -> Image.Image:
        """The image, followed by a copy for each word of its caption that shows where that word looked."""
        look, pixels = self._looking(), self._encoder.pixels(_single(image, "draw_attention"))
        [(caption, maps)] = look(self._encoder.encode(np.stack([pixels])))
        return draw_attention(Image.fromarray(pixels), caption, maps)

    @property
    def topics(self) -> list[tuple[str, ...]]:
        """Each topic's words, by its number. A model that takes no topics has none."""
        return list(self._captioner.topics)

    def caption_topics(self, image: ImageLike) -> list[TopicCaption]:
        """One caption for each topic found in the image, the likeliest first, without repeats."""
        return self._topical(None)(*encode_images(self._encoder, [_single(image, "caption_topics")]))[0]

    def caption_topic(self, image: ImageLike, topic: int | str) -> TopicCaption:
        """The caption under one topic, given by its number or by a word."""
        return self._topical(topic)(*encode_images(self._encoder, [_single(image, "caption_topic")]))[0][0]

    def _sent(self, features: np.ndarray) -> Tensor:
        """On the device, and without a grid that the captioner does not read."""
        return to_device(
            features if self._captioner.attends else features[:, : self._captioner.width], self._encoder.device
        )

    def _scored(self, features: np.ndarray) -> list[tuple[str, float]]:
        return self._captioner.caption_scored(self._sent(features))

    def _looking(self) -> Callable[[np.ndarray], list[tuple[str, np.ndarray]]]:
        """From a batch of features to each image's caption, and its words' attention."""
        if not self._captioner.attends:
            raise SdrsicError(
                f"This model is a `{self._captioner.settings.architecture}`, which has no attention to draw. "
                "Use an `attention` or `transformer` model."
            )

        def look(batch: np.ndarray) -> list[tuple[str, np.ndarray]]:
            features = self._sent(batch)
            captions = self._captioner.caption(features)
            return list(zip(captions, self._captioner.look(features, captions), strict=True))

        return look

    def _topical(self, topic: int | str | None) -> Callable[[np.ndarray], list[list[TopicCaption]]]:
        """From a batch of features to each image's captions: under ``topic``, or else under those that it has."""
        if self._lda is None or not isinstance(self._captioner, Captioner):
            raise SdrsicError(
                f"This model is a `{self._captioner.settings.architecture}`, which has no topics. "
                "Use one that grid.models.topic trained."
            )
        captioner = TopicCaptioner(self._captioner, self._lda)
        asked = None if topic is None else captioner.resolve(topic)

        def under(batch: np.ndarray) -> list[list[TopicCaption]]:
            features = self._sent(batch)
            wanted = captioner.found(features) if asked is None else [[asked]] * len(features)
            return list(map(without_repeats, captioner.under(features, wanted)))

        return under


def _single(image: ImageLike, method: str) -> ImageLike:
    if not isinstance(image, str | os.PathLike | Image.Image):
        hint = "; see caption_many()" if method == "caption" else ""
        raise TypeError(f"{method}() takes a path or a PIL image, not {type(image).__name__}{hint}")
    return image


def load(
    folder: Place,
    *,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    bands: Sequence[int] | None = None,
    scale: Sequence[float] | Literal["auto"] | None = None,
    nodata: float | None = None,
) -> Model:
    """Open a model folder.

    ``device`` is ``cpu``, ``cuda``, ``cuda:N`` or ``mps``; by default, the best there is. ``weights`` is a local
    copy of the encoder's weights, for when the hub is out of reach or the file that trained the model has moved.
    For joined networks it is a list, in their order.

    Images are read as the training images were, unless ``bands`` (red, green and blue, counted from 1), ``scale`` (the
    values of black and white, or ``auto`` to stretch each image by itself) or ``nodata`` says otherwise.
    """
    folder, where = Path(folder), pick_device(device)
    given = ImagerySettings.parse({"bands": bands, "scale": scale, "nodata": nodata}, "", Path("load()"))
    captioner = load_captioner(folder, where)
    parts = [captioner.encoder, *captioner.encoder.get("joined", [])]
    copies = [weights] if isinstance(weights, str | os.PathLike) else list(weights or [])
    if copies and len(copies) != len(parts):
        names = " and ".join(str(part.get("weights")) for part in parts)
        raise SdrsicError(f"{folder} was trained on {names}. Give one copy of the weights for each, in that order.")
    found = [os.fspath(copy) for copy in copies] or [_locate(str(part.get("weights")), folder) for part in parts]
    first, *joined = (part | {"weights": place} for part, place in zip(parts, found, strict=True))
    encoder = Encoder.from_about(first | {"joined": joined}, folder / ABOUT, where, given)
    return Model(encoder, captioner, TopicModel.load(folder) if captioner.topics else None)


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
