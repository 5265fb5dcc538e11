"""A captioner with its data, ready for the fit loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import CaptionerSettings
from sdrsic.formats.dataset import Captions, read_captions
from sdrsic.formats.features import Features
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.metrics.cider import Cider, Texts
from sdrsic.runtime.progress import say
from sdrsic.sequence.packing import Packing
from sdrsic.training.pairs import Pairs, fold


@dataclass
class Batch:
    """B pairs after the decoder has read them. Per-token tensors are in packed order."""

    pairs: np.ndarray  # (B,) their numbers
    packing: Packing
    images: Tensor  # (B, W) image embeddings
    logits: Tensor  # (N, V)
    targets: Tensor  # (N,)
    weights: Tensor  # (N,) how often each token's pair occurs


class Likelihood(nn.Module):
    """Eq. 1's terms: each target word's log-probability under the decoder alone."""

    def forward(self, batch: Batch) -> Tensor:
        return -nn.functional.cross_entropy(batch.logits, batch.targets, reduction="none")


def as_texts(pairs: Pairs) -> Texts:
    return Texts(pairs.captions.padded(np.arange(len(pairs))), pairs.images)


@cache
def _say_once(message: str) -> None:
    say(message)


def selecting_images(val: Captions, distinct: int) -> Captions:
    """The validation images with enough distinct captions. On RSICD the others reward memorised templates."""
    varied = {name: texts for name, texts in val.items() if len(set(texts)) >= distinct}
    if len(varied) >= max(len(val) / 4, 2):
        return varied
    _say_once(
        f"Only {len(varied)} of {len(val)} validation images have {distinct} distinct captions, so all of them select."
    )
    return val


@dataclass
class _Blocks:
    """All the features, a block at a time, as often as asked."""

    features: Features

    def __iter__(self) -> Iterator[Tensor]:
        return (self.features[block] for block in self.features.blocks())


@dataclass
class CaptionTask:
    captioner: Captioner
    pairs: Pairs
    views: list[Features]  # of the training images: as they are, then turned
    val_features: Features
    val_cider: Cider
    objective: nn.Module  # Batch -> (N,) log-likelihoods; it may have weights of its own

    @classmethod
    def load(
        cls,
        settings: CaptionerSettings,
        vocabulary: Vocabulary,
        tokens: Path,
        feature_file: Path,
        seed: int,
        device: torch.device,
        topics: Sequence[Sequence[str]] = (),
    ) -> Self:
        """An untrained captioner with the training and validation splits. The test split is not read."""
        train, val = read_captions(tokens / "train.json"), read_captions(tokens / "val.json")
        val = selecting_images(val, settings.min_distinct_captions)
        grid = settings.decoder_class().attends
        features, val_features = (Features(feature_file, list(split), device, grid) for split in (train, val))
        turned = [Features(feature_file, list(train), device, grid, view) for view in range(1, features.layout.views)]
        torch.manual_seed(seed)
        captioner = Captioner(settings, vocabulary, features.about, features.width, device, topics)
        captioner.decoder.fit_statistics(_Blocks(features))
        texts = list(train.values())
        captioner.decoder.prepare(
            (features[block], [vocabulary.encode(" ".join(texts[image]).split()) for image in block])
            for block in features.blocks()
        )
        pairs = fold(train, vocabulary)
        if captioner.consensus:
            captioner.consensus.learn(as_texts(pairs))
        return cls(captioner, pairs, [features, *turned], val_features, Cider(list(val.values())), Likelihood())

    @property
    def features(self) -> Features:
        return self.views[0]

    def ensemble(self, settings: CaptionerSettings) -> Captioner:
        """An untrained captioner for the same data, with the members that ``settings`` ask for."""
        one = self.captioner
        whole = Captioner(settings, one.vocabulary, one.encoder, one.width, self.features.device)
        whole.consensus = one.consensus
        return whole

    def view(self) -> Features:
        """The training images for one batch, all turned alike."""
        return self.views[int(torch.randint(len(self.views), ()))] if len(self.views) > 1 else self.features

    @property
    def model(self) -> nn.Module:
        return nn.ModuleDict({"decoder": self.captioner.decoder, "objective": self.objective})

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Packing leaves no padding to save, so batches are drawn freely and not by length."""
        return np.array_split(rng.permutation(len(self.pairs)), -(-len(self.pairs) // size))

    def read(self, rows: np.ndarray, images: Tensor | None = None) -> Batch:
        """``images`` are the pairs' embeddings, where the features alone do not decide them."""
        decoder, pairs = self.captioner.decoder, self.pairs
        captions = pairs.captions.padded(rows)
        packing = Packing(pairs.captions.lengths[rows], self.features.device)
        if images is None:
            images = decoder.embed(self.view()[pairs.images[rows]])
        targets = packing.send(captions[packing.sequence, packing.step])
        weights = packing.send(pairs.weights[rows][packing.sequence])
        return Batch(rows, packing, images, decoder(images, captions, packing), targets, weights)

    def loss(self, rows: np.ndarray) -> Tensor:
        batch = self.read(rows)
        return -(self.objective(batch) @ batch.weights) / batch.weights.sum()

    def words(self, rows: np.ndarray) -> float:
        return float(self.pairs.captions.lengths[rows] @ self.pairs.weights[rows])

    def validate(self) -> dict[str, float]:
        """CIDEr of freely decoded captions."""
        return {"val_cider": self.val_cider.score(list(self.captioner.by_beam().caption_all(self.val_features)))}
