"""A retrieval model with its settings, pool and encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from sdrsic.captioners.base import ABOUT, BaseCaptioner
from sdrsic.captioners.interface import ModelSettings, model_class, parse_model
from sdrsic.captioners.retrieval.interface import Pool, Retriever
from sdrsic.formats.features import About


class RetrievalCaptioner(BaseCaptioner):
    def __init__(
        self, settings: ModelSettings, pool: Sequence[Sequence[str]], encoder: About, width: int, device: torch.device
    ) -> None:
        """``pool`` has each training image's captions."""
        self.settings, self.encoder, self.width = settings, encoder, width
        self.retriever: Retriever = model_class(settings.architecture)(settings, width, Pool(pool)).to(device)

    @property
    def network(self) -> Retriever:
        return self.retriever

    @torch.no_grad()
    def caption_scored(self, features: Tensor) -> list[tuple[str, float]]:
        """The confidence is the cosine that chose the caption."""
        captions, cosines = self.retriever.retrieve(features)
        found = zip(captions.tolist(), cosines.clamp(0, 1).tolist(), strict=True)
        return [(self.retriever.pool.texts[caption], cosine) for caption, cosine in found]

    def _words(self) -> dict[str, Any]:
        return {"pool": self.retriever.pool.captions}

    @classmethod
    def _unfilled(cls, about: dict[str, Any], folder: Path, device: torch.device) -> Self:
        settings = parse_model(about["settings"], "settings", folder / ABOUT)
        return cls(settings, about["pool"], dict(about["encoder"]), about["feature_width"], device)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        captioner = super().load(folder, device)
        with torch.no_grad():
            captioner.retriever.index()
        return captioner
