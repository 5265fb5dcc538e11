"""Several decoders of one kind, trained from different seeds, that write one caption from their mean probabilities."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.captioners.interface import CaptionerSettings, Decoder, Sizes
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step


class Ensemble(Decoder):
    members: Any  # decoders

    def __init__(self, settings: CaptionerSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes._replace(features=0))  # each member standardises for itself
        self.members = nn.ModuleList(settings.decoder_class()(settings, sizes) for _ in range(settings.members))

    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([member.embed(features) for member in self.members], 1)

    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        return _log_mean([member(own, captions, packing).log_softmax(1) for member, own in self._shares(images)])

    def look(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        return torch.stack([member.look(own, captions, packing) for member, own in self._shares(images)]).mean(0)

    def start(self, images: Tensor) -> tuple[Step, Rows]:
        steps, firsts = zip(*(member.start(own) for member, own in self._shares(images)), strict=True)

        def step(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            size = len(state) // len(steps)
            results = [one(words, state[n * size : (n + 1) * size]) for n, one in enumerate(steps)]
            return _log_mean([log_probs for log_probs, _ in results]), sum((rows for _, rows in results), ())

        return step, sum(firsts, ())

    def _shares(self, images: Tensor) -> list[tuple[Decoder, Tensor]]:
        return list(zip(self.members, images.chunk(len(self.members), 1), strict=True))


def _log_mean(log_probs: list[Tensor]) -> Tensor:
    return torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs))
