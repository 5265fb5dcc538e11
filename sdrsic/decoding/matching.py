"""Images and texts as vectors whose product says how well they fit: what an index stores, and what a query becomes.

A vector has up to two parts. One is the encoder's own, which knows any word. The other is the match that was learnt on
the training pairs, which knows aerial scenes better, but only as sentences in its captions' words: it takes a "car
park" for a park. So it counts only for a text that is long enough, and less for each word that it has never seen.

Only the learnt part needs torch, so a search without one does not wait for that import.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from sdrsic.encoders.text import TextTower
from sdrsic.formats.vocabulary import END, Ragged, Vocabulary
from sdrsic.metrics.recall import recalls
from sdrsic.runtime.devices import pick_device, to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import counted, wording

if TYPE_CHECKING:
    from sdrsic.decoding.captioner import Captioner
    from sdrsic.formats.dataset import Captions
    from sdrsic.formats.features import EncoderInfo, Features
    from sdrsic.models.match import Match

TEXTS_AT_ONCE = 256
TOWER_WEIGHT = 4.0  # the weight of the encoder's own cosine, which varies far less than the learnt one
KNOWN_POWER = 3  # the learnt part's weight is the share of known words to this power
KEYWORDS, SENTENCE = 3, 6  # the learnt part has no weight up to the first number of words, and all from the second


class LearntMatch:
    """This applies a model's learnt image-text match to arrays of features and to texts."""

    def __init__(self, network: Match, vocabulary: Vocabulary) -> None:
        self.network, self.vocabulary, self._device = network, vocabulary, network.mean.device
        self.mean_image: np.ndarray = network.mean.cpu().numpy()

    def images(self, features: np.ndarray) -> np.ndarray:
        pooled = to_device(np.ascontiguousarray(features[:, : len(self.mean_image)]), self._device)
        return self.network.images(pooled).detach().cpu().numpy()

    def texts(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's vector, and the share of its content words that the match knows."""
        from sdrsic.data.tokenizer import tokenize
        from sdrsic.metrics.confidence import content_words

        tokenized = list(map(tokenize, texts))
        known = [[word for word in text.split() if word in self.vocabulary.ids] for text in tokenized]
        ids = Ragged.of([[*self.vocabulary.encode(words), END] for words in known]).padded()
        shares = [
            len(content_words(" ".join(words))) / max(len(content_words(text)), 1)
            for words, text in zip(known, tokenized, strict=True)
        ]
        return self.network.texts(to_device(ids, self._device)).detach().cpu().numpy(), np.array(shares)

    def to_bytes(self) -> bytes:
        from safetensors.numpy import save

        state = {name: value.cpu().numpy().copy() for name, value in self.network.state_dict().items()}
        return save(state | {"vocabulary": np.frombuffer(json.dumps(self.vocabulary.words).encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes, device: str | None) -> Self:
        from safetensors.torch import load

        from sdrsic.models.match import Match

        state = load(content)
        vocabulary = Vocabulary(json.loads(state.pop("vocabulary").numpy().tobytes()))
        network = Match(len(state["mean"]), len(vocabulary)).eval()
        network.load_state_dict(state)
        return cls(network.to(pick_device(device)), vocabulary)


class Matcher:
    """This puts images and texts into one space, with the encoder's text tower, a learnt match, or both."""

    def __init__(self, tower: TextTower | None, learnt: LearntMatch | None, width: int) -> None:
        """Keep the parts that a model has. ``width`` is the number of the encoder's pooled features."""
        self.tower, self.learnt, self._width = tower, learnt, width

    @classmethod
    def of(cls, captioner: Captioner, encoder: EncoderInfo) -> Self:
        """Return a captioner's matcher. ``encoder`` says where the encoder's weights are on this machine."""
        learnt = LearntMatch(captioner.match, captioner.vocabulary) if captioner.match else None
        return cls(TextTower.of(encoder, captioner.device), learnt, captioner.width)

    def images(self, features: np.ndarray) -> np.ndarray:
        """Turn the encoder's rows into unit vectors. Without a tower or a match, they serve a search by example."""
        parts = [unit(features[:, : self.tower.width])] if self.tower else []
        parts += [self.learnt.images(features)] if self.learnt else []
        return unit(np.hstack(parts or [features[:, : self._width]]))

    def texts(self, texts: Sequence[str], captions: bool = False) -> np.ndarray:
        """Turn queries into unit vectors in the same space, and refuse those that cannot be searched for.

        With ``captions``, the texts are a dataset's. Then none is refused, and one that is too long is cut.
        """
        if not self.learnt:
            return self._from_tower(texts, captions)
        learnt, shares = self.learnt.texts(texts)
        if not self.tower:
            if not captions and not shares.any():
                raise SdrsicError(f"This model knows no word of {texts[0]!r}. Use its training captions' words.")
            return learnt
        # A vague sentence fits every image, so a fraction of its projection on the mean image is subtracted.
        lengths = np.interp([len(text.split()) for text in texts], (KEYWORDS, SENTENCE), (0, 1))
        own, usual = self._from_tower(texts, captions), unit(self.learnt.mean_image[: self.tower.width])
        own -= np.outer(own @ usual * lengths, usual)
        return unit(np.hstack([TOWER_WEIGHT * own, learnt * (lengths * shares**KNOWN_POWER)[:, None]]))

    def _from_tower(self, texts: Sequence[str], captions: bool) -> np.ndarray:
        if not self.tower:
            raise SdrsicError(
                "This model cannot search by words: its encoder has no text tower, and it has learnt no `match`. "
                "Search with --like IMAGE, or make an index with the ready model."
            )
        return self.tower(texts).cpu().numpy() if captions else self.tower.vectors(texts)


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)).astype(np.float32)


def measure_recall(matcher: Matcher, features: Features, captions: Captions) -> dict[str, float]:
    """Score the search on one split, with every caption as a query, repeated or not."""
    images = np.concatenate([matcher.images(features[block].cpu().numpy()) for block in features.blocks()])
    owners, queries = zip(*((n, text) for n, texts in enumerate(captions.values()) for text in texts), strict=True)
    distinct, rows = np.unique(queries, return_inverse=True)
    blocks = counted(wording("Embedding captions"), np.array_split(distinct, 1 + len(distinct) // TEXTS_AT_ONCE))
    texts = np.concatenate([matcher.texts(block.tolist(), captions=True) for block in blocks])
    return recalls((texts @ images.T)[rows], np.array(owners))
