"""Images and texts as vectors whose product says how well they fit: what an index stores, and what a query becomes.

A vector has up to two parts. One is the encoder's own, which knows any word. The other is the match that was learnt on
the training pairs, which knows aerial scenes better, but only as sentences in its captions' words: it takes a "car
park" for a park. So it counts only for a text that is long enough, and less for each word that it has never seen.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdrsic.data.tokenizer import tokenize
from sdrsic.decoding.captioner import BATCH, Captioner
from sdrsic.encoders.text import TextTower
from sdrsic.formats.dataset import Captions
from sdrsic.formats.features import About, Features
from sdrsic.formats.vocabulary import END, Ragged
from sdrsic.metrics.confidence import content_words
from sdrsic.metrics.recall import recalls
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import counted, wording

OWN = 4.0  # the weight of the encoder's own cosine, which varies far less than the learnt one
DOUBT = 3  # the learnt part's weight is the share of known words to this power
KEYWORDS, SENTENCE = 3, 6  # words, up to which it has no weight beside the encoder's, and from which all of it


class Matcher:
    def __init__(self, captioner: Captioner, encoder: About) -> None:
        """``encoder`` says where its weights are on this machine."""
        self._captioner, self._match = captioner, captioner.match
        self._tower = TextTower.of(encoder, captioner.device)

    @torch.no_grad()
    def images(self, features: np.ndarray) -> np.ndarray:
        """From a batch of the encoder's rows to unit rows. With neither part, they serve a search by example."""
        pooled = to_device(np.ascontiguousarray(features[:, : self._captioner.width]), self._captioner.device)
        parts = [F.normalize(pooled[:, : self._tower.width])] if self._tower else []
        parts += [self._match.images(pooled)] if self._match else []
        return _joined(parts or [pooled])

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit rows in the same space."""
        lengths = np.interp([len(text.split()) for text in texts], (KEYWORDS, SENTENCE), (0, 1))
        parts = [OWN * self._telling(self._tower(texts), lengths)] if self._tower else []
        if self._match:
            vocabulary, tokenized = self._captioner.vocabulary, list(map(tokenize, texts))
            known = [[word for word in text.split() if word in vocabulary.ids] for text in tokenized]
            ids = Ragged.of([[*vocabulary.encode(words), END] for words in known]).padded(np.arange(len(texts)))
            learnt = self._match.texts(to_device(ids, self._captioner.device))
            shares = [
                len(content_words(" ".join(words))) / max(len(content_words(text)), 1)
                for words, text in zip(known, tokenized, strict=True)
            ]
            if not (self._tower or any(shares)):
                raise SdrsicError(f"This model knows no word of {texts[0]!r}. Use its training captions' words.")
            weights = lengths * np.power(shares, DOUBT) if self._tower else np.ones(len(texts))
            parts.append(learnt * learnt.new_tensor(weights)[:, None])
        if not parts:
            raise SdrsicError(
                "This model cannot search by words: its encoder has no text tower, and it has learnt no `match`. "
                "Search with --like IMAGE, or make an index with the ready model."
            )
        return _joined(parts)

    def _telling(self, texts: Tensor, shares: np.ndarray) -> Tensor:
        """Less these shares of their part along the mean training image, by which a vague sentence fits them all."""
        if not self._match:
            return texts
        usual = F.normalize(self._match.mean[: texts.shape[1]], dim=0)
        return texts - torch.outer(texts @ usual * texts.new_tensor(shares), usual)


def _joined(parts: list[Tensor]) -> np.ndarray:
    return F.normalize(torch.cat(parts, 1)).cpu().numpy()


def measure_recall(matcher: Matcher, features: Features, captions: Captions) -> dict[str, float]:
    """Of one split, with every caption as a query, repeated or not."""
    images = np.concatenate([matcher.images(features[block].cpu().numpy()) for block in features.blocks()])
    owners, queries = zip(*((n, text) for n, texts in enumerate(captions.values()) for text in texts), strict=True)
    distinct, rows = np.unique(queries, return_inverse=True)
    blocks = np.split(distinct, range(BATCH, len(distinct), BATCH))
    shown = counted(wording("Embedding captions"), blocks)
    texts = np.concatenate([matcher.texts(block.tolist()) for block in shown])
    return recalls((texts @ images.T)[rows], np.array(owners))
