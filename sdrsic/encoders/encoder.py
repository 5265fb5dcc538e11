"""A frozen encoder: images in, one row of features each out, with the preprocessing that belongs to its weights."""

import copy
import threading
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sdrsic.encoders.networks import IMAGENET, FrozenNetwork
from sdrsic.encoders.weights import EncoderSettings, Filter
from sdrsic.formats.features import EncoderInfo, Layout
from sdrsic.imagery.images import ImageLike, open_rgb
from sdrsic.imagery.pixels import PLAIN, Imagery, ImagerySettings, Notes
from sdrsic.imagery.variation import vary
from sdrsic.runtime.devices import from_device, to_busy_device
from sdrsic.runtime.params import Settings

# A view has a number of quarter turns, and may then be mirrored. An encoder caches the first 1, 2, 4 or 8 views.
VIEWS = ((0, False), (1, True), (2, False), (3, True), (0, True), (1, False), (2, True), (3, False))
AND = " and "  # between the precisions of features that have several


class Preprocessing(Settings):
    """The whole image is resized to a square: a crop could cut off what its captions describe."""

    size: int
    resize: Filter = "bilinear"
    mean: list[float] = IMAGENET["mean"]
    std: list[float] = IMAGENET["std"]
    imagery: Imagery = PLAIN


class Encoder:
    """An encoder is one network, or several whose features stand side by side. All get the same pixels."""

    notes: Notes | None = None  # None for a dataset's images, since ingest has already said how they are read

    def __init__(
        self,
        settings: EncoderSettings,
        device: torch.device,
        imagery: Imagery = PLAIN,
        stored: Sequence[EncoderInfo] = (),
    ) -> None:
        """Load the networks.

        If ``stored`` gives each network's normalisation and pooling, those are used in place of its weights' own.
        """
        self.device, self.imagery, self.views, self.varied = device, imagery, settings.views, settings.varied
        self._device_lock = threading.Lock()  # threads queue one batch at a time, so that the device holds only one
        own, *others = stored or [{}] * len(settings.networks())
        first = FrozenNetwork(settings, settings.image_size, settings.grid, device, own)
        self.size, self.resize = first.size, settings.resize or first.resize
        joined = zip(settings.join, others, strict=True)
        self._join([first, *(FrozenNetwork(part, self.size, settings.grid, device, its) for part, its in joined)])

    def _join(self, networks: list[FrozenNetwork]) -> None:
        first, *joined = self.networks = networks
        self.layouts: list[Layout] = [network.layout for network in networks]
        self.width = sum(layout.width for layout in self.layouts)
        preprocessing = {"size": self.size, "resize": self.resize, **first.normalisation, "imagery": self.imagery}
        optional = {
            "grid": first.grid,
            "cell_width": sum(layout.cell_width for layout in self.layouts),
            "views": self.views if self.views > 1 else None,
            "varied": self.varied,
            "joined": [network.about | network.normalisation for network in joined],
        }
        self.about: EncoderInfo = {
            **first.about,
            "preprocessing": Preprocessing.model_validate(preprocessing).model_dump(),
            "precision": AND.join(dict.fromkeys(network.precision for network in networks)),
            **{name: value for name, value in optional.items() if value},
        }

    @classmethod
    def from_about(cls, about: EncoderInfo, source: Path, device: torch.device, given: ImagerySettings) -> Self:
        """Rebuild the encoder that ``about``, read from ``source``, describes. ``given`` overrides its imagery."""
        preprocessing = Preprocessing.parse(about.get("preprocessing"), "encoder.preprocessing", source)
        stored = [about | preprocessing.model_dump(), *about.get("joined", [])]
        encoder = cls(EncoderSettings.of(about, source), device, preprocessing.imagery.overridden(given), stored)
        encoder.notes = Notes()
        return encoder

    def only(self, numbers: Sequence[int]) -> Self:
        """Return the encoder of some of these networks, given by their places. They get the same pixels as here."""
        if list(numbers) == list(range(len(self.layouts))):
            return self
        encoder = copy.copy(self)
        encoder._join([self.networks[number] for number in numbers])
        return encoder

    def pixels(self, image: ImageLike) -> np.ndarray:
        return self.resized(open_rgb(image, self.imagery, self.notes))

    def resized(self, image: Image.Image) -> np.ndarray:
        """Return (size, size, 3) bytes. They become floats only on the device, so a quarter as much is sent."""
        return np.asarray(image.resize((self.size, self.size), Image.Resampling[self.resize.upper()]))

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Turn (B, size, size, 3) bytes into rows. Each has, view by view, the pooled features and then the cells."""
        images, (_, *further) = to_busy_device(pixels, self.device), VIEWS[: self.views]
        views: Iterable[Tensor] = (_turned(images, *view) for view in further)
        if self.varied:
            turned = (_turned(torch.from_numpy(pixels), *view).numpy() for view in further)
            views = [to_busy_device(np.stack([vary(one) for one in view]), self.device) for view in turned]
        with self._device_lock:
            parts = list[Tensor]()
            for view in chain([images], views):
                pooled, cells = zip(*(network(view) for network in self.networks), strict=True)
                parts += [*pooled, torch.cat(cells, 2).flatten(1)]
            rows = from_device(torch.cat(parts, 1))
        return rows()


def _turned(images: Tensor, turns: int, mirrored: bool) -> Tensor:
    turned = images.rot90(turns, (1, 2))
    return (turned.flip(2) if mirrored else turned).contiguous()
