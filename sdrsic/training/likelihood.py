"""A captioner with its data, and the loss that all decoders start from: the likelihood of the captions (Eq. 1)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.decoding.captioner import Captioner, pool_vocabulary
from sdrsic.formats.dataset import Captions, read_by_image, read_captions
from sdrsic.formats.features import Features
from sdrsic.formats.things import named_in
from sdrsic.formats.vocabulary import END, PAD, SOURCE, SPECIALS, START, Ragged, Vocabulary
from sdrsic.metrics.cider import Cider
from sdrsic.models.base import ModelSettings
from sdrsic.models.retrieval import Retriever
from sdrsic.models.tagged import DETAIL, UNTOLD, WHOLE, TaggedSettings
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.progress import say


@dataclass
class Pairs:
    """Repeats of a pair are folded into one, weighted by their number. That leaves Eq. 1 as it is."""

    images: np.ndarray  # (P,) each pair's image, by its place in the captions; increasing
    captions: Ragged  # each ends in END
    weights: np.ndarray  # (P,)
    texts: list[str]

    def __len__(self) -> int:
        return len(self.images)


def fold(captions: Captions, vocabulary: Vocabulary, weighed: Mapping[str, float] | None = None) -> Pairs:
    """Return the distinct pairs. The captions of an image that is ``weighed`` by w count as those of w usual images."""
    images, ids, weights, distinct = [], [], [], []
    usual = median(map(len, captions.values()))
    for image, (name, texts) in enumerate(captions.items()):
        for text, count in Counter(texts).items():
            images.append(image)
            ids.append([*vocabulary.encode(text.split()), END])
            weights.append(count * weighed[name] * usual / len(texts) if weighed and name in weighed else count)
            distinct.append(text)
    return Pairs(np.array(images), Ragged.of(ids), np.array(weights, np.float32), distinct)


def preceding(captions: np.ndarray, starts: np.ndarray | int = START) -> np.ndarray:
    """Return what a decoder reads to write padded captions (B, T): the start token, and each word but the last."""
    return np.where(captions == PAD, PAD, np.column_stack([np.broadcast_to(starts, len(captions)), captions[:, :-1]]))


@dataclass
class Batch:
    """B pairs after the decoder has read them. Their N words come caption by caption."""

    pairs: np.ndarray  # (N,) the pair that each word belongs to
    steps: np.ndarray  # (N,) its place there
    images: Tensor  # (B, ·) image embeddings
    words: Tensor  # (B, T) what the decoder read
    logits: Tensor  # (N, V)
    targets: Tensor  # (N,)
    weights: Tensor  # (N,) how often each word's pair occurs
    added: Tensor | None = None  # (B,) what the decoder's own loss adds to each pair's cross-entropy


class Likelihood(nn.Module):
    """Eq. 1's terms: each target word's log-probability under the decoder alone."""

    def forward(self, batch: Batch) -> Tensor:
        return -F.cross_entropy(batch.logits, batch.targets, reduction="none")


def selecting_images(val: Captions, distinct: int) -> Captions:
    """Return the validation images with enough distinct captions. On RSICD the others reward memorised templates."""
    varied = {name: texts for name, texts in val.items() if len(set(texts)) >= distinct}
    if len(varied) >= max(len(val) / 4, 2):
        return varied
    say(f"Only {len(varied)} of {len(val)} validation images have {distinct} distinct captions, so all of them select.")
    return val


@dataclass
class CaptionTask:
    captioner: Captioner
    pairs: Pairs
    starts: np.ndarray  # each training image's start token
    views: list[Features]  # of the training images: as they are, then turned
    val: Captions  # of the images that select
    val_features: Features
    val_cider: Cider
    objective: nn.Module  # Batch -> (N,) log-likelihoods; it may have weights of its own

    @classmethod
    def load(
        cls,
        settings: ModelSettings,
        vocabulary: Vocabulary,
        tokens: Path,
        feature_file: Path,
        seed: int,
        device: torch.device,
        topics: Sequence[Sequence[str]] = (),
        tag_names: Sequence[str] = (),
    ) -> Self:
        """Make an untrained captioner with the training and validation splits. The test split is not read."""
        train, kind, pool = read_captions(tokens / "train.json"), settings.network_class(), []
        val = selecting_images(read_captions(tokens / "val.json"), settings.min_distinct_captions)
        if issubclass(kind, Retriever):
            pool = list(train.values())
            vocabulary = pool_vocabulary(pool)
        weighed, sources = (read_by_image(tokens / "train.json", key) for key in ("weights", "sources"))
        starts = [SOURCE.format(sources[name]) if name in sources else SPECIALS[START] for name in train]
        vocabulary = vocabulary.extended(sorted(set(starts)))
        first, val_features = (Features(feature_file, list(split), device, kind.attends) for split in (train, val))
        turns = range(1, 1 if pool else first.layout.views)
        views = [first, *(Features(feature_file, list(train), device, kind.attends, view) for view in turns)]

        torch.manual_seed(seed)
        captioner = Captioner(settings, vocabulary, first.about, first.width, device, topics, pool, tag_names)
        words = [vocabulary.encode(" ".join(texts).split()) for texts in train.values()]
        captioner.network.prepare(lambda: (first[block] for block in first.blocks()), words)
        pairs, cider = fold(train, vocabulary, weighed), Cider(list(val.values()))
        return cls(captioner, pairs, np.array(vocabulary.encode(starts)), views, val, val_features, cider, Likelihood())

    @property
    def features(self) -> Features:
        return self.views[0]

    @property
    def model(self) -> nn.Module:
        return nn.ModuleDict({"network": self.captioner.network, "objective": self.objective})

    def view(self) -> Features:
        """Return the training images for one batch, all turned alike."""
        return self.views[int(torch.randint(len(self.views), ()))] if len(self.views) > 1 else self.features

    def send(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.features.device)

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Return one epoch of random batches. The LSTM skips padding, so they need not be sorted by length."""
        return np.array_split(rng.permutation(len(self.pairs)), -(-len(self.pairs) // size))

    def read(self, rows: np.ndarray, images: Tensor | None = None) -> Batch:
        """Run the decoder along these pairs. Give their ``images``' embeddings if the features do not decide them."""
        decoder, captions = self.captioner.decoder, self.pairs.captions.padded(rows)
        if images is None:
            features = self.view()[self.pairs.images[rows]]
            images = self._told(features, rows) if self.captioner.follows_tags else decoder.embed(features)
        owners, steps = np.nonzero(captions != PAD)
        words = self.send(preceding(captions, self.starts[self.pairs.images[rows]]))
        targets, weights = self.send(captions[owners, steps]), self.send(self.pairs.weights[rows[owners]])
        logits, added = decoder.read(images, words, self.send(captions))
        return Batch(rows[owners], steps, images, words, logits, targets, weights, added)

    def _told(self, features: Tensor, rows: np.ndarray) -> Tensor:
        """Tell the decoder which tags each of these pairs names, apart from a share that it writes untold."""
        settings, images = self.captioner.settings, self.pairs.images
        assert isinstance(settings, TaggedSettings)
        is_detail = settings.details & (rows > 0) & (images[rows] == images[rows - 1])
        kinds = np.where(torch.rand(len(rows)).numpy() < settings.untold, UNTOLD, np.where(is_detail, DETAIL, WHOLE))
        tags = [self._named[row] if kind != UNTOLD else [] for row, kind in zip(rows, kinds, strict=True)]
        return self.captioner.told(features, tags, kinds.tolist())

    @cached_property
    def _named(self) -> list[list[str]]:
        return [named_in(text, self.captioner.tag_names) for text in self.pairs.texts]

    def loss(self, rows: np.ndarray) -> Tensor:
        batch = self.read(rows)
        total = -(self.objective(batch) @ batch.weights)
        if batch.added is not None:
            total = total + batch.added @ self.send(self.pairs.weights[rows])
        return total / batch.weights.sum()

    def words(self, rows: np.ndarray) -> float:
        return float(self.pairs.captions.lengths[rows] @ self.pairs.weights[rows])

    def validate(self) -> dict[str, float]:
        """Return the CIDEr of captions that are decoded freely, by the search that selects."""
        selecting = self.captioner.searching(self.captioner.settings.selecting())
        return {"val_cider": self.val_cider.score(list(selecting.caption_all(self.val_features)))}
