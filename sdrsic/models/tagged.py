"""An LSTM that is told which tags to name, and ticks each off as it writes (after the checklist of Kiddon et al. 2016).

In training it is told the tags that the caption names, and in use the tags that are sure. When it is told nothing, it
writes from the image alone, like the decoder in attention.py. K counts the tags, P their phrases, and L the words of
the longest phrase.
"""

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.models.base import Count, Decoder, DecoderSettings, FewCount, Rate, Share, Sizes, register_model
from sdrsic.models.layers import PAD, Blocks, Cells, State, WordLSTM, attend, unpadded

UNTOLD, WHOLE, DETAIL = range(3)  # it writes freely, or about the whole scene, or about one aspect of it
ANY = -1  # stands for any word, before a phrase that is shorter than the longest


class TaggedSettings(DecoderSettings):
    SEARCH: ClassVar[tuple[str, ...]] = (*DecoderSettings.SEARCH, "sure", "least_chance", "most_tags")

    width: Count = 256
    members: Literal[1] = 1
    dropout: Share = 0.3  # of the output's input
    feature_dropout: Share = 0.5
    follow_tags: bool = True  # without this it is never told any tags
    details: bool = False  # each of an image's captions after the first is about one aspect of it
    untold: Share = 0.1  # of the training captions, so that it also learns to write from the image alone
    beam: FewCount = 3
    sure: Rate = 0.6  # a caption may name a tag from this probability
    least_chance: Share = 0.45  # the least likely tags are left out until the rest are this likely to be all there
    most_tags: Count = 8  # that one caption is told to name


class Request(NamedTuple):
    """What each of B captions is to say."""

    tags: Tensor  # (B, K), with 1 for each tag to name
    kinds: Tensor  # (B,) UNTOLD, WHOLE or DETAIL


class Phrases(nn.Module):
    """Finds the tag that the last few words name. The longest phrase counts, and the number K means none."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        ranked = sorted(sizes.phrases, key=lambda phrase: len(phrase[0]))
        self.length = max([2, *(len(ids) for ids, _ in ranked)])
        padded = [[ANY] * self.length, *([ANY] * (self.length - len(ids)) + list(ids) for ids, _ in ranked)]
        ids = torch.tensor(padded).T  # (L, 1 + P), after a phrase that fits any words
        fits = (ids[:, None] == torch.arange(sizes.words)[:, None]) | (ids[:, None] == ANY)
        last = [PAD, *(phrase[-1] for phrase, _ in ranked)]
        endings = sorted(set(last))
        self.fits = nn.Buffer(fits, persistent=False)  # (L, V, 1 + P): whether a word may stand there in a phrase
        self.endings = nn.Buffer(torch.tensor(endings), persistent=False)  # (E,) the words that end a phrase
        self.ending = nn.Buffer(torch.tensor(list(map(endings.index, last))), persistent=False)  # (1 + P,) among those
        self.tags = nn.Buffer(torch.tensor([sizes.tags, *(tag for _, tag in ranked)]), persistent=False)

    def forward(self, recent: Tensor) -> Tensor:
        """Return the tag (N,) whose phrase ends with the last of the ``recent`` words (N, L)."""
        return self.tags[self._fitting(recent).amax(1).long()]

    def by_ending(self, recent: Tensor) -> Tensor:
        """Return the tag (N, E) that each of the ``endings`` would name after the ``recent`` words (N, L - 1)."""
        fitting, ending = self._fitting(recent), self.ending.expand(len(recent), -1)
        longest = fitting.new_zeros(len(recent), len(self.endings)).scatter_reduce_(1, ending, fitting, "amax")
        return self.tags[longest.long()]

    def _fitting(self, recent: Tensor) -> Tensor:
        """Return (N, 1 + P), with its own place for each phrase that these words begin, and 0 for the others."""
        fits = reduce(
            torch.logical_and, (own.index_select(0, words) for own, words in zip(self.fits, recent.T, strict=False))
        )
        return fits * torch.arange(len(self.tags), dtype=torch.float32, device=fits.device)


@register_model("tagged")
class TaggedLSTM(Decoder):
    Settings = TaggedSettings
    attends = True

    def __init__(self, settings: TaggedSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, self.tags, self.phrases = settings.width, sizes.tags, Phrases(sizes)
        self.image = nn.Sequential(nn.Dropout(settings.feature_dropout), nn.Linear(sizes.features, width))
        self.cells = Cells(sizes.features, sizes.cell_width, width, settings.feature_dropout)
        self.embedding, self.kind = nn.Embedding(sizes.words, width), nn.Embedding(3, width)
        # A tag has a vector for the request, one for the checklist, and a key and a value for choosing the next.
        self.asked, self.unnamed, self.key, self.chosen = (
            nn.Parameter(scale * torch.randn(sizes.tags, width)) for scale in (0.5, 0.3, 0.05, 0.5)
        )
        self.lstm = WordLSTM(2 * width, width)
        self.query, self.value, self.mix = (nn.Linear(width, width) for _ in range(3))
        self.dropout, self.output = nn.Dropout(settings.dropout), nn.Linear(width, sizes.words)

    def prepare(self, features: Blocks, words: Sequence[Sequence[int]]) -> None:
        super().prepare(features, words)
        self.cells.prepare(features)

    def embed(self, features: Tensor, request: Request | None = None) -> Tensor:
        """Return (B, W + G * W + K): the pooled features with the request, the cells, and the tags to name."""
        untold = features.new_zeros(len(features), self.tags), features.new_full((len(features),), UNTOLD).long()
        tags, kinds = request or untold
        pooled = self.image(self.standardize(features)) + tags @ self.asked + self.kind(kinds)
        return torch.cat([pooled, self.cells(features).flatten(1), tags], 1)

    def begin(self, images: Tensor) -> State:
        """Return the cells (B, G, W), the tags left to name (B, K), the last words (B, L), and the LSTM's state."""
        seen, left = images.tensor_split([images.shape[1] - self.tags], 1)
        rows = seen.unflatten(1, (-1, self.image_width))
        recent = torch.full((len(images), self.phrases.length), PAD, device=images.device)
        return rows[:, 1:], left, recent, *self.lstm.begin(rows[:, 0], rows[:, 0])

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        cells, recent = state[0], torch.cat([state[2][:, 1:], words[:, None]], 1)
        left, recurrent = state[1] * (1 - self._ticks(recent)), self.lstm.step(self.embedding.weight, words, state[3:])
        seen, _ = attend(self.query(recurrent[0])[:, None], cells, cells)  # (B, 1, W)
        return self._predict(recurrent[0], seen[:, 0], left), (cells, left, recent, *recurrent)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        hidden, seen, left, _ = self._read(images, words)
        return self._predict(*(unpadded(part, words) for part in (hidden, seen, left)))  # (N, V)

    def look(self, images: Tensor, words: Tensor) -> Tensor:
        return self._read(images, words)[3]

    def _read(self, images: Tensor, words: Tensor) -> State:
        """Return, after each word, the LSTM's output, what it reads from the cells, the tags left and its attention."""
        cells, wanted, _, *state = self.begin(images)
        hidden, _ = self.lstm.read(self.embedding.weight, words, tuple(state))  # (B, T, W)
        recent = F.pad(words, (self.phrases.length - 1, 0), value=PAD).unfold(1, self.phrases.length, 1)  # (B, T, L)
        named = self._ticks(recent.flatten(0, 1)).unflatten(0, words.shape).cumsum(1) > 0  # (B, T, K)
        seen, weights = attend(self.query(hidden), cells, cells)
        return hidden, seen, wanted[:, None] * ~named, weights

    def _ticks(self, recent: Tensor) -> Tensor:
        """Return (N, K), with 1 for the tag that the ``recent`` words (N, L) have just named."""
        return F.one_hot(self.phrases(recent), self.tags + 1)[:, :-1].float()

    def _predict(self, hidden: Tensor, seen: Tensor, left: Tensor) -> Tensor:
        """Attend over the tags that are left, or to none of them, and return the next word's logits (N, V)."""
        choice = F.pad((hidden @ self.key.T).masked_fill(left == 0, -torch.inf), (0, 1)).softmax(1)[:, :-1]
        mixed = hidden + self.value(seen).tanh() + choice @ self.chosen
        return self.output(self.dropout(mixed + F.relu(self.mix(mixed) + left @ self.unnamed)))
