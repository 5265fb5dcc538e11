"""A frozen encoder: images in, one vector each out, with the preprocessing that belongs to its weights."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from PIL import Image

from sdrsic.core.params import Settings
from sdrsic.features.networks import INCEPTIONS, for_device, plain_network
from sdrsic.features.settings import EncoderSettings
from sdrsic.features.store import About
from sdrsic.features.weights import find_weights
from sdrsic.imagery.images import Source, open_rgb
from sdrsic.imagery.settings import PLAIN, Imagery, ImagerySettings
from sdrsic.runtime import to_device


class Preprocessing(Settings):
    """The whole image is resized to a square: a crop could cut off what its captions describe."""

    size: int
    resize: Literal["bilinear"] = "bilinear"
    mean: list[float] = [0.485, 0.456, 0.406]
    std: list[float] = [0.229, 0.224, 0.225]
    imagery: Imagery = PLAIN


class Encoder:
    surveyed = True  # its images are a dataset's, so ingest has said how the scale suits them

    def __init__(self, settings: EncoderSettings, preprocessing: Preprocessing, device: torch.device) -> None:
        path = find_weights(settings.weights, settings.revision, settings.architecture)
        digest = settings.require_hash(path)
        self.device, self.size, self.imagery = device, preprocessing.size, preprocessing.imagery
        network, self.width = plain_network(settings.architecture, path)
        self._network = for_device(network, device)
        self._mean, self._std = (255 * torch.tensor(x, device=device) for x in (preprocessing.mean, preprocessing.std))
        self.about: About = {
            **settings.expects(),
            "weights_sha256": digest,
            "preprocessing": preprocessing.model_dump(),
            "precision": "mixed float16" if device.type == "cuda" else "float32",
        }

    @classmethod
    def from_settings(cls, settings: EncoderSettings, device: torch.device, imagery: Imagery = PLAIN) -> Self:
        own = {"mean": [0.5] * 3, "std": [0.5] * 3} if settings.architecture in INCEPTIONS else {}
        return cls(settings, Preprocessing(size=settings.image_size, imagery=imagery).model_copy(update=own), device)

    @classmethod
    def from_about(cls, about: About, source: Path, device: torch.device, given: ImagerySettings) -> Self:
        """The encoder that made the features that ``source`` describes. ``given`` overrides how it reads images."""
        values = {
            "architecture": about.get("encoder"),
            "weights": about.get("weights"),
            "revision": about.get("revision"),
            "sha256": about.get("weights_sha256"),
        }
        preprocessing = Preprocessing.parse(about.get("preprocessing"), "encoder.preprocessing", source)
        preprocessing = preprocessing.model_copy(update={"imagery": preprocessing.imagery.overridden(given)})
        encoder = cls(EncoderSettings.parse(values, "encoder", source), preprocessing, device)
        encoder.surveyed = False
        return encoder

    def pixels(self, source: Source) -> np.ndarray:
        return self.resized(open_rgb(source, self.imagery, warn=not self.surveyed))

    def resized(self, image: Image.Image) -> np.ndarray:
        """(size, size, 3) bytes. They stay bytes until they reach the device, which is a quarter of the traffic."""
        return np.asarray(image.resize((self.size, self.size), Image.Resampling.BILINEAR))

    @torch.no_grad()
    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """(B, size, size, 3) bytes to (B, width) features."""
        images = ((to_device(pixels, self.device) - self._mean) / self._std).permute(0, 3, 1, 2)  # channels last
        with torch.autocast("cuda", torch.float16, enabled=self.device.type == "cuda"):
            return self._network(images).float().cpu().numpy()
