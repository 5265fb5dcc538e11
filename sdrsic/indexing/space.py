"""A query's words or pictures are embedded here, in the same space as the index's rows."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sdrsic.decoding.matching import LearntMatch, Matcher
from sdrsic.encoders.text import TextTower
from sdrsic.encoders.weights import with_weights
from sdrsic.imagery.tiles import Tile
from sdrsic.indexing.manifest import MANIFEST, Manifest, essentials
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.encoders.encoder import Encoder


class Space:
    """This embeds queries for one index. It loads the text tower and the image encoder only when they are needed."""

    def __init__(
        self, folder: Path, manifest: Manifest, match: bytes | None, weights: Sequence[str], device: str | None
    ) -> None:
        """``match`` is the model's image-text match, and ``weights`` are local copies of the encoder's weights."""
        networks = [manifest.encoder, *manifest.encoder.get("joined", [])]
        recorded = manifest.model.weights or [network["weights"] for network in networks]
        self._about = with_weights(
            manifest.encoder, weights or [manifest.locate(one, folder) for one in recorded], folder
        )
        self._folder, self._manifest, self._match, self._device = folder, manifest, match, device
        self.tower = TextTower.of(self._about)
        # An embedding may join the encoder's own unit vector and the match's, and is then scaled to length 1.
        self.own_length = 0.5**0.5 if self.tower and match else 1.0

    def is_like(self, other: "Space") -> bool:
        """Tell whether the encoder's own parts of two indexes' embeddings can be compared."""
        is_same_model = self._manifest.model.sha256 == other._manifest.model.sha256
        return essentials(self._about) == essentials(other._about) and bool(
            self.tower or not self._match or is_same_model
        )

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text, to compare with whole embeddings."""
        return self._matcher.texts(list(map(require_text, texts)))

    def own_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text from the encoder's own text tower, or from the match if it has none."""
        return self.tower.vectors(list(map(require_text, texts))) if self.tower else self.texts(texts)

    def picture(self, image: Any, tile: Tile | None, is_indexed: bool) -> np.ndarray:
        """Return an image's embedding. The index's bands and scale do not apply to an ordinary picture from outside."""
        from sdrsic.encoders.extract import encode_one

        picture = self._manifest.plan(flags=is_indexed or not _is_ordinary(image)).picture(image, tile)
        return self._matcher.images(encode_one(self._encoder, self._encoder.resized(picture)))[0]

    @cached_property
    def _matcher(self) -> Matcher:
        learnt = LearntMatch.from_bytes(self._match, self._device) if self._match else None
        return Matcher(self.tower, learnt, self._manifest.feature_width)

    @cached_property
    def _encoder(self) -> "Encoder":
        from sdrsic.encoders.encoder import Encoder
        from sdrsic.runtime.devices import pick_device

        return Encoder.from_about(
            self._about, self._folder / MANIFEST, pick_device(self._device), self._manifest.imagery
        )


def require_text(text: str) -> str:
    """Return a query's text, after refusing one that is empty or cannot be encoded."""
    if not text.strip():
        raise SdrsicError('The text is empty. Say what to look for, as in "storage tanks".')
    if text != text.encode(errors="replace").decode():
        raise SdrsicError(f"The text {text!a} is not UTF-8. Set the terminal to UTF-8 and type it again.")
    return text


def _is_ordinary(image: Any) -> bool:
    """Tell a picture in 8-bit colour, such as a screenshot, from a raster."""
    from PIL import Image

    from sdrsic.imagery.images import open_picture

    if isinstance(image, np.ndarray):
        return image.dtype == np.uint8 and (image.ndim == 2 or 3 in image.shape[::2])
    if not isinstance(image, str | os.PathLike) or not Path(image).is_file():
        return isinstance(image, Image.Image)
    with open_picture(image) as picture:
        return picture is not None and not (picture.format == "TIFF" and len(picture.getbands()) > 3)
