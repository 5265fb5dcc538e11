"""Several decoders of one kind, trained from different seeds, that write one caption from their mean probabilities."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from sdrsic.models.base import Decoder, DecoderSettings, Network, Sizes
from sdrsic.models.layers import State
from sdrsic.models.topic import TopicDecoder


class Ensemble(Decoder):
    members: Any  # decoders

    def __init__(self, settings: DecoderSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes._replace(features=0))  # each member standardises for itself
        self.members = nn.ModuleList(settings.network_class()(settings, sizes) for _ in range(settings.members))

    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([member.embed(features) for member in self.members], 1)

    def begin(self, images: Tensor) -> State:
        return tuple(part for member, own in self._shares(images) for part in member.begin(own))

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        size = len(state) // len(self.members)
        results = [member.step(words, state[n * size : (n + 1) * size]) for n, member in enumerate(self.members)]
        return _log_mean([logits for logits, _ in results]), tuple(part for _, own in results for part in own)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        return _log_mean([member(own, words) for member, own in self._shares(images)])

    def look(self, images: Tensor, words: Tensor) -> Tensor:
        return torch.stack([member.look(own, words) for member, own in self._shares(images)]).mean(0)

    def _shares(self, images: Tensor) -> list[tuple[Any, Tensor]]:
        return list(zip(self.members, images.chunk(len(self.members), 1), strict=True))


class TopicEnsemble(Ensemble):
    """All its members write under one topic, and their mean probabilities say which topics an image has."""

    @property
    def phi(self) -> Tensor:
        return self.members[0].phi

    @property
    def threshold(self) -> Tensor:
        return torch.stack([member.threshold for member in self.members]).mean()

    def see(self, features: Tensor) -> Tensor:
        return torch.cat([member.see(features) for member in self.members], 1)

    def predict(self, seen: Tensor) -> Tensor:
        return torch.stack([member.predict(own) for member, own in self._shares(seen)]).sigmoid().mean(0).logit()

    def about(self, seen: Tensor, topics: Tensor, stress: float = 1) -> Tensor:
        return torch.cat([member.about(own, topics, stress) for member, own in self._shares(seen)], 1)

    def embed(self, features: Tensor) -> Tensor:
        seen = self.see(features)
        return self.about(seen, self.predict(seen).argmax(1))


Topical = TopicDecoder | TopicEnsemble


def ensemble_of(kind: type[Network]) -> type[Ensemble]:
    return TopicEnsemble if issubclass(kind, TopicDecoder) else Ensemble


def _log_mean(logits: list[Tensor]) -> Tensor:
    total = reduce(torch.add, (own.softmax(1) for own in logits))
    return total.div_(len(logits)).clamp_(min=torch.finfo(total.dtype).tiny).log_()
