"""A decoder with its settings, vocabulary and encoder: the captioner that writes word by word."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.captioners.base import ABOUT, BaseCaptioner
from sdrsic.captioners.code import STORED, trusted_code
from sdrsic.captioners.consensus import Consensus
from sdrsic.captioners.ensemble import Ensemble
from sdrsic.captioners.interface import BUILT_IN, CaptionerSettings, Decoder, Sizes, parse_settings
from sdrsic.formats.features import About
from sdrsic.formats.vocabulary import END, PAD, START, UNKNOWN, Ragged, Vocabulary
from sdrsic.runtime.files import write_bytes
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step, scored_search

SAMPLES_AT_ONCE = 2048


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
        kind = settings.decoder_class()
        self.attends, self.code = kind.attends, kind.code
        sizes = Sizes(width, len(vocabulary), len(topics), encoder.get("cell_width", 0))
        self.decoder = (Ensemble if settings.members > 1 else kind)(settings, sizes).to(device)
        self.consensus = Consensus(settings.consensus, settings.max_length) if settings.consensus else None
        self._never = torch.tensor([PAD, START, UNKNOWN], device=device)

    @property
    def network(self) -> nn.Module:
        return nn.ModuleDict({"decoder": self.decoder, "consensus": self.consensus}) if self.consensus else self.decoder

    @property
    def members(self) -> list[Decoder]:
        return list(self.decoder.members) if isinstance(self.decoder, Ensemble) else [self.decoder]

    @torch.no_grad()
    def caption_scored(self, features: Tensor) -> list[tuple[str, float]]:
        """A caption made of real words. Its confidence is the geometric mean of their probabilities."""
        return self._search(self.decoder.embed(features))

    def by_beam(self) -> Self:
        """The same decoder without any consensus, which is too slow to select epochs with."""
        other = copy.copy(self)
        other.consensus = None
        return other

    def search(self, images: Tensor) -> list[str]:
        """The same from the decoder's embeddings."""
        return [caption for caption, _ in self._search(images)]

    def words_only(self, scores: Tensor, is_first: Tensor) -> Tensor:
        """Rule out special tokens and the empty caption from (N, V) scores, in place."""
        scores[:, END].masked_fill_(is_first, -torch.inf)
        return scores.index_fill_(1, self._never, -torch.inf)

    def steps(self, images: Tensor) -> tuple[Step, Rows]:
        """The decoder's ``start``, with ``words_only``."""
        step, first = self.decoder.start(images)

        def guarded(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            log_probs, state = step(words, state)
            return self.words_only(log_probs, words == START), state

        return guarded, first

    @torch.no_grad()
    def _search(self, images: Tensor) -> list[tuple[str, float]]:
        settings = self.settings
        if self.consensus:
            parts = images.split(max(SAMPLES_AT_ONCE // settings.consensus, 1))
            found = [one for part in parts for one in self.consensus.choose(*self.steps(part))]
        else:
            found = scored_search(*self.steps(images), settings.beam, settings.max_length, settings.length_power)
        return [(self.vocabulary.decode(ids), math.exp(mean)) for ids, mean in found]

    @torch.no_grad()
    def look(self, features: Tensor, captions: Sequence[str]) -> list[np.ndarray]:
        ids, side = Ragged.of([self.vocabulary.encode(text.split()) for text in captions]), self.encoder["grid"]
        packing = Packing(ids.lengths, features.device)
        weights = self.decoder.look(self.decoder.embed(features), ids.padded(np.arange(len(ids))), packing)
        maps = weights.cpu().numpy()[packing.positions()]
        return [one[:length].reshape(-1, side, side) for one, length in zip(maps, ids.lengths, strict=True)]

    def _words(self) -> dict[str, Any]:
        return {"topics": self.topics, "vocabulary": self.vocabulary.words}

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        if self.code:
            write_bytes(folder / STORED, self.code)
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
