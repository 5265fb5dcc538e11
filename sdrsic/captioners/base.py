"""What every trained model does, whether it writes captions or retrieves them: features in, captions out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from sdrsic.captioners.interface import ModelSettings
from sdrsic.formats.features import About, Features
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_versioned, write_bytes, write_json
from sdrsic.runtime.progress import progress
from sdrsic.sequence.fit import Schedule

FORMAT = 1
ABOUT, WEIGHTS = "model.json", "weights.safetensors"
TRAINING_ONLY = {*Schedule.model_fields, "min_distinct_captions"}
BATCH = 256  # images captioned at once


def read_about(folder: Path) -> dict[str, Any]:
    path = folder / ABOUT
    if not path.is_file():
        inside = sorted(found.parent for found in folder.glob(f"*/{ABOUT}"))
        hint = f"Choose one of {some(inside)}." if inside else "`sdrsic repro` writes them under data/models."
        raise SdrsicError(f"{folder} is not a model folder: it has no {ABOUT}. {hint}")
    return read_versioned(path, FORMAT)


class BaseCaptioner(ABC):
    settings: ModelSettings
    encoder: About
    width: int  # of the features
    attends = False  # it needs the features' grid
    topics: Sequence[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def network(self) -> nn.Module:
        """All that goes into the weights file."""

    @abstractmethod
    def caption_scored(self, features: Tensor) -> list[tuple[str, float]]:
        """A caption for each row of features, and a confidence in it from 0 to 1."""

    @abstractmethod
    def _words(self) -> dict[str, Any]:
        """What model.json holds of the model's text."""

    @classmethod
    @abstractmethod
    def _unfilled(cls, about: dict[str, Any], folder: Path, device: torch.device) -> Self:
        """The model that ``about`` describes, without its weights."""

    def caption(self, features: Tensor) -> list[str]:
        return [caption for caption, _ in self.caption_scored(features)]

    def look(self, features: Tensor, captions: Sequence[str]) -> list[np.ndarray]:
        """If it ``attends``, where each caption's words looked: (words, side, side), each map summing to 1."""
        raise NotImplementedError

    def caption_all(self, features: Features) -> Iterator[str]:
        with progress("Captioning", len(features)) as advance:
            for block in features.blocks(BATCH):
                yield from self.caption(features[block])
                advance(len(block))

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        """``training`` says where the model came from; loading does not need it."""
        weights = {name: value.cpu().contiguous().clone() for name, value in self.network.state_dict().items()}
        write_bytes(folder / WEIGHTS, save(weights))
        about = {
            "format": FORMAT,
            "settings": self.settings.model_dump(exclude=TRAINING_ONLY),
            "encoder": self.encoder,
            "feature_width": self.width,
            "training": training | self.settings.model_dump(include=TRAINING_ONLY),
        }
        write_json(folder / ABOUT, about | self._words())

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        about = read_about(folder)
        try:
            captioner = cls._unfilled(about, folder, device)
            captioner.network.load_state_dict(load_file(folder / WEIGHTS))
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, SafetensorError, FileNotFoundError):
            raise SdrsicError(
                f"{folder} is damaged: its {WEIGHTS} and {ABOUT} are incomplete or do not belong together. "
                "Copy it again, or restore it with `dvc checkout`."
            ) from None
        captioner.network.eval()
        return captioner
