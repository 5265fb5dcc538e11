"""A decoder with its settings, vocabulary and encoder: the captioner that writes word by word."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from sdrsic.captioners.base import ABOUT, BaseCaptioner
from sdrsic.captioners.code import STORED, trusted_code
from sdrsic.captioners.interface import BUILT_IN, CaptionerSettings, Decoder, Sizes, parse_settings
from sdrsic.core.files import write_bytes
from sdrsic.features.store import About
from sdrsic.sequence.search import Rows, scored_search
from sdrsic.text.vocabulary import END, PAD, START, UNKNOWN, Vocabulary


class Captioner(BaseCaptioner):
    settings: CaptionerSettings

    def __init__(
        self,
        settings: CaptionerSettings,
        vocabulary: Vocabulary,
        encoder: About,
        width: int,
        device: torch.device,
        topics: Sequence[Sequence[str]] = (),
    ) -> None:
        """``width`` is the features'. ``topics`` has each topic's words, for a decoder that takes a topic."""
        self.settings, self.vocabulary, self.encoder, self.width = settings, vocabulary, encoder, width
        self.topics = [tuple(words) for words in topics]
        sizes = Sizes(width, len(vocabulary), len(topics))
        self.decoder = settings.decoder_class()(settings, sizes).to(device)
        self._never = torch.tensor([PAD, START, UNKNOWN], device=device)

    @property
    def network(self) -> Decoder:
        return self.decoder

    @torch.no_grad()
    def caption_scored(self, features: Tensor) -> list[tuple[str, float]]:
        """The likeliest caption made of real words. Its confidence is the geometric mean of their probabilities."""
        return self._search(self.decoder.embed(features))

    def search(self, images: Tensor) -> list[str]:
        """The same from the decoder's embeddings."""
        return [caption for caption, _ in self._search(images)]

    @torch.no_grad()
    def _search(self, images: Tensor) -> list[tuple[str, float]]:
        settings, (step, first) = self.settings, self.decoder.start(images)

        def words_only(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            log_probs, state = step(words, state)
            log_probs[:, END].masked_fill_(words == START, -torch.inf)  # an empty caption says nothing
            return log_probs.index_fill_(1, self._never, -torch.inf), state

        found = scored_search(words_only, first, settings.beam, settings.max_length, settings.length_power)
        return [(self.vocabulary.decode(ids), math.exp(mean)) for ids, mean in found]

    def _words(self) -> dict[str, Any]:
        return {"topics": self.topics, "vocabulary": self.vocabulary.words}

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        if self.decoder.code:
            write_bytes(folder / STORED, self.decoder.code)
        super().save(folder, training)

    @classmethod
    def _unfilled(cls, about: dict[str, Any], folder: Path, device: torch.device) -> Self:
        code = (
            b""
            if about["settings"]["architecture"] in BUILT_IN
            else trusted_code(folder, about["settings"]["architecture"])
        )
        settings = parse_settings(about["settings"], "settings", folder / ABOUT, code)
        vocabulary, topics = Vocabulary(about["vocabulary"]), about.get("topics", [])
        return cls(settings, vocabulary, dict(about["encoder"]), about["feature_width"], device, topics)
