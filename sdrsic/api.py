"""Loading a model folder and captioning images with it."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from PIL import Image

from sdrsic.captioners.captioner import ABOUT, Captioner
from sdrsic.core.errors import SdrsicError
from sdrsic.features.encoder import Encoder
from sdrsic.features.extract import encode_images
from sdrsic.features.weights import is_hub_name
from sdrsic.imagery.images import Source
from sdrsic.runtime import pick_device, to_device


class Model:
    """A trained captioner with the encoder that it was trained on. Get one from ``load``."""

    def __init__(self, encoder: Encoder, captioner: Captioner) -> None:
        self._encoder, self._captioner = encoder, captioner

    def caption(self, image: Source) -> str:
        """Caption one image: a path or a PIL image."""
        if not isinstance(image, str | os.PathLike | Image.Image):
            raise TypeError(f"caption() takes a path or a PIL image, not {type(image).__name__}; see caption_many()")
        return self.caption_many([image])[0]

    def caption_many(self, images: Iterable[Source]) -> list[str]:
        """Caption several images, in order. This is faster than one at a time."""
        if isinstance(images, str):
            raise TypeError("caption_many() takes several images; see caption()")
        return list(self._stream(images))

    def _stream(
        self, images: Iterable[Source], skip: Callable[[Source, SdrsicError], None] | None = None
    ) -> Iterator[str]:
        for features in encode_images(self._encoder, images, skip):
            yield from self._captioner.caption(to_device(features, self._encoder.device))


def load(
    folder: str | os.PathLike[str], *, device: str | None = None, weights: str | os.PathLike[str] | None = None
) -> Model:
    """Open a model folder.

    ``device`` is ``cpu``, ``cuda``, ``cuda:N`` or ``mps``; by default, the best there is. ``weights`` is a local
    copy of the encoder's weights, for when the hub is out of reach or the file that trained the model has moved.
    """
    folder, where = Path(folder), pick_device(device)
    captioner = Captioner.load(folder, where)
    found = os.fspath(weights) if weights else _locate(str(captioner.encoder.get("weights")), folder)
    return Model(Encoder.from_about(captioner.encoder | {"weights": found}, folder / ABOUT, where), captioner)


def _locate(weights: str, folder: Path) -> str:
    """A relative path in params.yaml is relative to the workspace, which is one of the model's parent folders."""
    for root in (*folder.resolve().parents, Path()):
        if (path := root / Path(weights).expanduser()).is_file():
            return str(path)
    if is_hub_name(weights):
        return weights
    raise SdrsicError(
        f"{folder} was trained on the encoder weights {weights}, which are not here. Give --weights FILE."
    )
