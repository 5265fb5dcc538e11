"""A model is an encoder and the heads that read its features. It is applied here to images and scenes."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image

from sdrsic.decoding.captioner import Captioner, say_cut
from sdrsic.decoding.consensus import UNIFORM
from sdrsic.decoding.topics import TopicCaption, topic_captioner, topics_of, without_repeats
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import batch_size, prefetch
from sdrsic.encoders.weights import with_weights
from sdrsic.formats.model_folder import ABOUT, model_folder
from sdrsic.imagery.ground import Box
from sdrsic.imagery.images import ImageLike
from sdrsic.imagery.pixels import ImagerySettings, Notes
from sdrsic.imagery.plan import Piece, Plan, find_imagery
from sdrsic.imagery.sources import public_name
from sdrsic.inference.attention import draw_attention
from sdrsic.inference.loop import Describe, Job, Outcome, count_tiles, describe_pieces, run_jobs
from sdrsic.models.base import DecoderSettings
from sdrsic.results.rows import Row
from sdrsic.runtime.devices import pick_device, to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256
from sdrsic.runtime.progress import say

UNCALIBRATED = (
    "its confidence is uncalibrated: it tells how readily the model wrote a caption, and not how likely that is to be "
    "right. A model that is trained again gets a calibrated one."
)


class Model:
    """This is a trained captioner with the encoder that it was trained on. Get one from ``load`` or ``train``."""

    def __init__(self, captioner: Captioner, folder: Path, weights: Sequence[str], imagery: ImagerySettings) -> None:
        """``weights`` are local copies for the encoder's networks, and ``imagery`` overrides how it reads images."""
        self.captioner, self.folder, self._weights, self._imagery = captioner, folder.absolute(), weights, imagery
        self._notes = Notes()

    def caption(self, image: ImageLike) -> str:
        """Caption one image: a path, a URL, a PIL image or an array."""
        return self.caption_many([_single(image, "caption")])[0]

    def caption_many(self, images: Iterable[ImageLike]) -> list[str]:
        """Caption several images, in order. This is faster than one at a time."""
        if _is_single(images):
            raise TypeError("caption_many() takes several images; see caption()")
        return [row["caption"] for row in self._rows(images, self.describer())]

    def describe(self, images: ImageLike | Iterable[ImageLike], *, min_confidence: float = 0) -> list[Row]:
        """Return a dict for each image with its ``caption``, its ``confidence`` and, if the model has them, ``tags``.

        An image that is given as a path also has that path as ``image``. Below ``min_confidence`` the caption is empty.
        """
        self.say_uncalibrated()
        given = cast(Iterable[ImageLike], [images] if _is_single(images) else images)
        return self._rows(given, self.describer(min_confidence))

    def caption_scene(
        self,
        path: str | os.PathLike[str],
        *,
        tile: int | None = None,
        overlap: int = 0,
        bbox: Sequence[float] | None = None,
        min_confidence: float = 0,
    ) -> list[Row]:
        """Describe each tile of a raster, adding its ``x``, ``y``, ``width``, ``height`` and GeoJSON ``geometry``."""
        self.say_uncalibrated()
        plan, found = self.plan(tile=tile, overlap=overlap, box=Box.of(bbox)), find_imagery([os.fspath(path)])
        if found.errors:
            raise SdrsicError(found.errors[0])
        jobs = [Job(scene, range(len(scene))) for scene in map(plan.scene, found.sources)]
        if not count_tiles(jobs):
            raise plan.outside(job.scene for job in jobs)
        finished = chain.from_iterable(run_jobs(jobs, plan, self.encoder, self.describer(min_confidence)))
        return list(_rows_or_error(tile.outcome for tile in finished))

    def draw_attention(self, image: ImageLike) -> Image.Image:
        """Draw the image, followed by a copy for each word of its caption that shows where that word looked."""
        describe, picture = self.describer(attention=True), self.plan().picture(_single(image, "draw_attention"))
        [row] = _rows_or_error(chain(*describe_pieces([Piece({}, picture)], self.encoder, describe)))
        return draw_attention(picture, row["caption"], row["attention"])

    @property
    def topics(self) -> list[tuple[str, ...]]:
        """Return each topic's words, in the order of the topics' numbers. A model that takes no topics has none."""
        return topics_of(self.captioner)

    def caption_topics(self, image: ImageLike) -> list[TopicCaption]:
        """Write one caption for each topic found in the image, the likeliest first, without repeats."""
        return list(map(_topic_caption, self._rows([_single(image, "caption_topics")], self.topic_describer())))

    def caption_topic(self, image: ImageLike, topic: int | str) -> TopicCaption:
        """Write the caption under one topic, which is given by its number or by a word."""
        return _topic_caption(self._rows([_single(image, "caption_topic")], self.topic_describer(topic))[0])

    def _rows(self, images: Iterable[ImageLike], describe: Describe) -> list[Row]:
        plan = self.plan(whole=True)

        def read(image: ImageLike) -> Piece:
            name = {"image": public_name(image)} if isinstance(image, str | os.PathLike) else {}
            return Piece(name, plan.picture(image))

        pieces = prefetch(read, images, 2 * batch_size(self.encoder))
        rows = list(_rows_or_error(chain.from_iterable(describe_pieces(pieces, self.encoder, describe))))
        self.say_cut(rows)
        return rows

    # The rest is internal: captioning to a file and indexing are built from it.

    @cached_property
    def encoder(self) -> Encoder:
        """Load the encoder on first use, so that describing stored features does without it."""
        about = with_weights(self.captioner.encoder, self._weights, self.folder)
        return Encoder.from_about(about, self.folder / ABOUT, self.captioner.device, self._imagery)

    @cached_property
    def digest(self) -> str:
        """Return a hash of the files that make the model what it is."""
        files = (file for kind in (ABOUT, "*.safetensors", "*.py") for file in sorted(self.folder.glob(kind)))
        return hashlib.sha256("".join(map(sha256, files)).encode()).hexdigest()

    def plan(self, **tiling: Any) -> Plan:
        """Return the plan that reads and tiles imagery to suit this model."""
        return Plan(self.encoder.imagery, size=self.encoder.size, metres=self.captioner.tile_metres, **tiling)

    def describer(self, min_confidence: float = 0, attention: bool = False) -> Describe:
        """Return the function that gives one row for each image's features, with the columns of all the heads."""
        captioner = self.captioner
        if not 0 <= min_confidence <= 1:
            raise SdrsicError(f"--min-confidence is {min_confidence}: it should be from 0 to 1.")
        if attention and not captioner.can_look:
            raise SdrsicError(
                f"This model is a `{captioner.settings.architecture}`, which has no attention to draw. "
                "Use an `attention`, `tagged` or `transformer` model, or a decoder of your own that has `look`."
            )

        def describe(batch: np.ndarray) -> list[list[Row]]:
            features = self._on_device(batch)
            rows = captioner.describe(features)
            if attention:
                maps = captioner.look(features, [row["caption"] for row in rows])
                rows = [row | {"attention": own} for row, own in zip(rows, maps, strict=True)]
            return [[row if row["confidence"] >= min_confidence else row | {"caption": ""}] for row in rows]

        return describe

    def topic_describer(self, topic: int | str | None = None) -> Describe:
        """Return the function that gives a row for ``topic``, or else for each topic that an image is found to have."""
        topical = topic_captioner(self.captioner, self.folder)
        asked = None if topic is None else topical.resolve(topic)

        def describe(batch: np.ndarray) -> list[list[Row]]:
            features = self._on_device(batch)
            wanted = topical.found(features) if asked is None else [[asked]] * len(features)
            found = map(without_repeats, topical.under(features, wanted))
            return [[vars(one) | {"probability": round(one.probability, 4)} for one in own] for own in found]

        return describe

    def _on_device(self, features: np.ndarray) -> torch.Tensor:
        """Move features to the captioner's device, without the grid if the captioner does not read it."""
        captioner = self.captioner
        return to_device(features if captioner.attends else features[:, : captioner.width], captioner.device)

    def say_uncalibrated(self) -> None:
        if not self.captioner.calibration:
            self._notes.tell(self.folder.name, [UNCALIBRATED])

    def say_cut(self, rows: Iterable[Row]) -> None:
        say_cut(self.captioner.settings, Counter(len(row["caption"].split()) for row in rows), self.folder)


def _is_single(image: object) -> bool:
    """Tell one image from several. An array of paths, such as a table's column, is several."""
    is_pixels = isinstance(image, np.ndarray) and image.ndim < 4 and image.dtype.kind in "biuf"
    return is_pixels or isinstance(image, str | os.PathLike | Image.Image)


def _single(image: ImageLike, method: str) -> ImageLike:
    if not _is_single(image):
        hint = "; see caption_many()" if method == "caption" else ""
        raise TypeError(f"{method}() takes one path, PIL image or array, not {type(image).__name__}{hint}")
    return image


def _rows_or_error(outcomes: Iterable[Outcome]) -> Iterator[Row]:
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
        yield from outcome.rows


def _topic_caption(row: Row) -> TopicCaption:
    return TopicCaption(**{name: value for name, value in row.items() if name != "image"})


def open_model(
    name: str | Path | None,
    device: str | None,
    weights: Sequence[str],
    imagery: ImagerySettings,
    search: dict[str, int] | None = None,
) -> Model:
    """Open a model folder, or the ready model. ``imagery`` and ``search`` override the model's own settings."""
    folder = model_folder(name or "ready")
    return Model(_with_search(Captioner.load(folder, pick_device(device)), search, folder), folder, weights, imagery)


def _with_search(captioner: Captioner, search: dict[str, int] | None, folder: Path) -> Captioner:
    """Return the captioner with the ``beam`` or ``consensus`` that ``search`` gives in place of its own."""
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
