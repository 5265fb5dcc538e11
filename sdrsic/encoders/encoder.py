"""A frozen encoder: images in, one row of features each out, with the preprocessing that belongs to its weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sdrsic.encoders.backbones import load_backbone
from sdrsic.encoders.convnets import INCEPTIONS, for_device, plain_network, with_map
from sdrsic.encoders.weights import LIBRARIES, EncoderSettings, NetworkSettings, find_weights
from sdrsic.formats.features import About
from sdrsic.imagery.images import Source, open_rgb
from sdrsic.imagery.pixels import PLAIN, Imagery, ImagerySettings
from sdrsic.runtime.devices import setting, to_device
from sdrsic.runtime.params import Settings

# Quarter turns, and whether a mirror follows. An encoder caches the first 1, 2, 4 or 8.
VIEWS = ((0, False), (1, True), (2, False), (3, True), (0, True), (1, False), (2, True), (3, False))


class Preprocessing(Settings):
    """The whole image is resized to a square: a crop could cut off what its captions describe."""

    size: int
    resize: Literal["bilinear", "bicubic"] = "bilinear"
    mean: list[float] = [0.485, 0.456, 0.406]
    std: list[float] = [0.229, 0.224, 0.225]
    imagery: Imagery = PLAIN


class Network:
    """One of an encoder's networks. Shapes: B images of S pixels a side, F pooled features, G² cells of C channels."""

    def __init__(self, settings: NetworkSettings, size: int, grid: int, device: torch.device) -> None:
        path = find_weights(settings.weights, settings.revision, settings.architecture)
        self.about: About = settings.origin() | {"weights_sha256": settings.require_hash(path)}
        self.device, self.grid = device, grid
        self.precision = "mixed float16" if device.type == "cuda" else "float32"
        self._see: Callable[[Tensor], tuple[Tensor, Tensor | None]]
        if settings.architecture in LIBRARIES:
            halved = device.type == "cpu" and _has_bfloat16() and not setting("SDRSIC_FLOAT32", 0, minimum=0)
            dtype = torch.bfloat16 if halved else torch.float32  # the first is twice as fast
            self.precision = "bfloat16" if halved else self.precision
            self._see, self.normalisation = load_backbone(settings.architecture, path.parent, size, device, dtype)
        else:
            network = plain_network(settings.architecture, path)[0]
            self._see = with_map(network.to(device)) if grid else _without_map(for_device(network, device))
            halves = {"mean": [0.5] * 3, "std": [0.5] * 3} if settings.architecture in INCEPTIONS else {}
            self.normalisation = Preprocessing(size=size).model_dump(include={"mean", "std"}) | halves

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S, S, 3) bytes to (B, F) and (B, G², C)."""
        mean, std = (255 * torch.tensor(self.normalisation[name], device=self.device) for name in ("mean", "std"))
        images = ((pixels - mean) / std).permute(0, 3, 1, 2)  # channels last
        with torch.autocast("cuda", torch.float16, enabled=images.is_cuda):
            pooled, found = self._see(images)
        if found is None or not self.grid:
            return pooled.float().cpu(), torch.empty(len(pooled), 0, 0)
        cells = F.adaptive_avg_pool2d(found.float().cpu(), self.grid).flatten(2).mT
        limit = torch.finfo(torch.float16).max
        return pooled.float().cpu(), cells.clamp(-limit, limit).half().float()  # as they are stored


def _without_map(network: Callable[[Tensor], Tensor]) -> Callable[[Tensor], tuple[Tensor, None]]:
    return lambda images: (network(images), None)


def _has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


class Encoder:
    surveyed = True  # its images are a dataset's, so ingest has said how the scale suits them

    def __init__(self, settings: EncoderSettings, device: torch.device, imagery: Imagery = PLAIN) -> None:
        self.device, self.size, self.imagery, self.views = device, settings.image_size, imagery, settings.views
        self._networks = [Network(part, self.size, settings.grid, device) for part in settings.networks()]
        first, *joined = self._networks
        self._resize = "bicubic" if settings.architecture in LIBRARIES else "bilinear"
        pooled, cells = self._see(torch.zeros(1, self.size, self.size, 3, dtype=torch.uint8, device=device))
        self.width = pooled.shape[1]
        preprocessing = {"size": self.size, "resize": self._resize, **first.normalisation, "imagery": imagery}
        optional = {
            "grid": settings.grid,
            "cell_width": cells.shape[2],
            "views": self.views if self.views > 1 else None,
            "joined": [network.about | network.normalisation for network in joined],
        }
        self.about: About = {
            **first.about,
            "preprocessing": Preprocessing.model_validate(preprocessing).model_dump(),
            "precision": " and ".join(dict.fromkeys(network.precision for network in self._networks)),
            **{name: value for name, value in optional.items() if value},
        }

    @classmethod
    def from_about(cls, about: About, source: Path, device: torch.device, given: ImagerySettings) -> Self:
        """The encoder that made the features that ``source`` describes. ``given`` overrides how it reads images."""
        preprocessing = Preprocessing.parse(about.get("preprocessing"), "encoder.preprocessing", source)
        names = {"architecture": "encoder", "weights": "weights", "revision": "revision", "sha256": "weights_sha256"}
        parts = [about, *about.get("joined", [])]
        first, *joined = ({name: part.get(stored) for name, stored in names.items()} for part in parts)
        values = first | {"image_size": preprocessing.size, "grid": about.get("grid", 0), "join": joined}
        encoder = cls(EncoderSettings.parse(values, "encoder", source), device, preprocessing.imagery.overridden(given))
        encoder.surveyed, encoder._resize = False, preprocessing.resize
        for network, stored in zip(encoder._networks, [preprocessing.model_dump(), *parts[1:]], strict=True):
            network.normalisation = {name: stored[name] for name in ("mean", "std")}
        return encoder

    def pixels(self, source: Source) -> np.ndarray:
        return self.resized(open_rgb(source, self.imagery, warn=not self.surveyed))

    def resized(self, image: Image.Image) -> np.ndarray:
        """(size, size, 3) bytes. They stay bytes until they reach the device, which is a quarter of the traffic."""
        return np.asarray(image.resize((self.size, self.size), Image.Resampling[self._resize.upper()]))

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """(B, size, size, 3) bytes to a row for each image: view by view, the pooled features and then the cells."""
        images, parts = to_device(pixels, self.device), []
        for turns, mirrored in VIEWS[: self.views]:
            turned = images.rot90(turns, (1, 2))
            pooled, cells = self._see((turned.flip(2) if mirrored else turned).contiguous())
            parts += [pooled, cells.flatten(1)]
        return torch.cat(parts, 1).numpy()

    @torch.no_grad()
    def _see(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pooled, cells = zip(*(network(pixels) for network in self._networks), strict=True)
        return torch.cat(pooled, 1), torch.cat(cells, 2)
