"""Measuring how much each patch of a tile differs between two dates, and putting the difference into a sentence.

Shapes: B pairs, P patches a side, L of the encoder's blocks with C channels each, and K directions for each block.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.numpy import load_file
from torch import Tensor

from sdrsic.decoding.heads.tags import Tagger
from sdrsic.encoders.encoder import Encoder

FITTED = Path(__file__).with_suffix(".safetensors")  # benchmarks/change.py writes it
BLOCKS = (3, 9)  # an early one for colour and texture, and a late one for what things are
PATCH = 16  # pixels a side
TOP = 4  # a tile's change is the mean of so many patches, those that differ most
OUTLINED = 0.7  # a patch lies within the outline if its difference reaches this share of the tile's change
COVERED = 0.6  # a patch counts if both dates have data on this share of it

SAME, UNNAMED = "no change", "something has changed that the tags cannot name"
CLEAR = 4.0  # a change is named if some tag's log odds move this far
LIKELY = 2.5  # the sentence then also names a tag that moves this far the other way
# These come and go with the day, the season or the light, or tell only how much there is of something.
PASSING = {"cars", "many cars", "trucks", "trains", "boats", "ships", "airplanes", "waves", "snow", "plowed fields"}
PASSING |= {"grass", "lawn", "dry grass", "few trees", "many trees", "dense buildings"}
PASSING |= {"red roofs", "blue roofs", "white roofs", "metal roofs"}
UNCOUNTED = {"bare ground", "farmland", "forest", "grassland", "scrub", "sand", "desert", "water", "wetland", "sea"}


class Yardstick(NamedTuple):
    """The few directions of the patch tokens that differ from place to place, but hardly from year to year."""

    directions: np.ndarray  # (L, C, K)
    usual: np.ndarray  # (P, P, L × K) what a patch's position alone puts there
    softness: np.ndarray  # the usual squared size of a patch's two vectors, which keeps plain ground from counting much
    threshold: np.ndarray  # the change from which a tile is said to have changed
    weights: np.ndarray  # the bytes of the SHA-256 of the encoder's weights that it was fitted to

    @classmethod
    def load(cls) -> Self:
        return cls(**load_file(FITTED))

    def suits(self, encoder: Encoder) -> bool:
        """Tell whether an encoder is the one that the directions were fitted to."""
        is_alone = len(encoder.layouts) == 1 and encoder.size == PATCH * len(self.usual)
        return is_alone and encoder.about["weights_sha256"] == self.weights.tobytes().hex()

    def vectors(self, tokens: np.ndarray, covered: np.ndarray) -> np.ndarray:
        """Turn tokens (B, 2, P, P, L, C) into (B, 2, P, P, L × K), less each picture's mean, which holds its light."""
        unit = tokens / np.linalg.norm(tokens, axis=-1, keepdims=True)
        vectors = np.concatenate([unit[..., block, :] @ own for block, own in enumerate(self.directions)], -1)
        vectors -= self.usual
        shares = covered / np.maximum(covered.sum((1, 2), keepdims=True), 1)
        return vectors - (vectors * shares[:, None, ..., None]).sum((2, 3), keepdims=True)

    def distances(self, tokens: np.ndarray, covered: np.ndarray) -> np.ndarray:
        """Return each patch's difference (B, P, P), from 0 to below 2. It is 0 where ``covered`` is false."""
        vectors = self.vectors(tokens, covered)
        apart, size = np.square(vectors[:, 0] - vectors[:, 1]).sum(-1), np.square(vectors).sum((1, -1))
        return covered * apart / (size + self.softness)


def pair_pixels(encoder: Encoder, picture: Image.Image) -> np.ndarray:
    """Cut two dates that lie side by side into (2, size, size, 4) colours and opacity."""
    side = picture.height
    halves = (picture.crop((left, 0, left + side, side)) for left in (0, side))
    return np.stack([np.dstack([encoder.resized(band) for band in half.split()]) for half in halves])


def pair_tokens(encoder: Encoder, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn (B, 2, size, size, 4) bytes into tokens (B, 2, P, P, L, C), and tell which patches (B, P, P) have data."""
    tokens = encoder.patch_map(np.concatenate(pairs[..., :3]), BLOCKS)
    side = tokens.shape[1]
    opacity = pairs[:, 0, ..., 3].reshape(len(pairs), side, -1, side, encoder.size // side).mean((2, 4))
    return tokens.reshape(len(pairs), 2, *tokens.shape[1:]), opacity >= 255 * COVERED


def change_of(distances: np.ndarray) -> float:
    """Return a tile's change, given its patches' differences."""
    return round(float(np.sort(distances, None)[-TOP:].mean()), 3)


def changed_patches(distances: np.ndarray) -> np.ndarray:
    """Tell which patches of a changed tile lie within the outline of its change."""
    return distances >= OUTLINED * change_of(distances)


@torch.no_grad()
def tag_gains(tagger: Tagger, features: Tensor, distances: np.ndarray) -> np.ndarray:
    """Return how far each tag's log odds rose (B, tags) where pairs changed, given each pair's two rows of features.

    A gain is 0 unless the later tile has the tag, and so is a loss unless the earlier one has it.
    """
    cells = tagger.by_cell(features)  # (2B, G², tags)
    spots = features.new_tensor(np.stack([own * changed_patches(own) for own in distances]))
    shares = F.normalize(F.adaptive_avg_pool2d(spots.cpu(), math.isqrt(cells.shape[1])).flatten(1), 1).to(cells)
    # The evidence of the changed cells takes the place of the soft maximum over all of them.
    there = tagger(features) - cells.logsumexp(1) + (shares.repeat_interleave(2, 0)[..., None] * cells).sum(1)
    gains, present = there[1::2] - there[::2], tagger.probabilities(features) > 0.5
    return (gains * present[1::2].where(gains > 0, present[::2])).cpu().numpy()


def sentence(gains: Mapping[str, float]) -> str:
    """Say what has changed, given how far each tag's log odds rose there."""
    lasting = {tag: gain for tag, gain in gains.items() if tag not in PASSING}
    if max(map(abs, lasting.values()), default=0) < CLEAR:
        return UNNAMED
    gone, come = (_clearest({tag: sign * gain for tag, gain in lasting.items()}) for sign in (-1, 1))
    subject = f"{_with_article(gone or come)} {'have' if _is_plural(gone or come) else 'has'}"
    return f"{subject} become {_with_article(come)}" if gone and come else f"{subject} {'gone' if gone else 'appeared'}"


def _clearest(gains: Mapping[str, float]) -> str:
    """Return the tag that rose most, or "" if none rose enough."""
    tag = max(gains, key=gains.__getitem__)
    return tag if gains[tag] >= LIKELY else ""


def _is_plural(tag: str) -> bool:
    return tag.endswith("s") and not tag.endswith("ss")


def _with_article(tag: str) -> str:
    return tag if _is_plural(tag) or tag in UNCOUNTED else f"{'an' if tag[0] in 'aeiou' else 'a'} {tag}"
