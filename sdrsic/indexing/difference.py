"""Measuring how much each patch of a tile differs between two dates, and putting the difference into a sentence.

Shapes: B pairs, P patches a side, L of the encoder's blocks with C channels each, and K directions for each block.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from sdrsic.encoders.encoder import Encoder
from sdrsic.formats.things import most_specific

FITTED = Path(__file__).with_suffix(".safetensors")  # benchmarks/change.py writes it
BLOCKS = (3, 9)  # an early one for colour and texture, and a late one for what things are
PATCH = 16  # pixels a side
TOP = 4  # a tile's change is the mean of so many patches, those that differ most
COVERED = 0.6  # a patch counts if both dates have data on this share of it

SAME, UNNAMED = "no change", "something has changed that the tags cannot name"
MOVED = 0.3  # a thing has come or gone if its probability moves this far, and crosses one half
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


def sentence(earlier: Mapping[str, float], later: Mapping[str, float]) -> str:
    """Say what has changed, given the probabilities of the tags at the changed spot on the two dates."""
    gone, come = _gained(later, earlier), _gained(earlier, later)
    if gone and come:
        return f"{_listed(gone)} {_has(gone)} become {_listed(come)}"
    if gone or come:
        return f"{_listed(gone or come)} {_has(gone or come)} {'gone' if gone else 'appeared'}"
    return UNNAMED


def _gained(first: Mapping[str, float], second: Mapping[str, float]) -> list[str]:
    """Return the one or two things that the second date has and the first lacks, the clearest first."""
    gains = {tag: chance - first.get(tag, 0) for tag, chance in second.items() if chance > 0.5 > first.get(tag, 0)}
    clear = [tag for tag in sorted(gains, key=gains.__getitem__, reverse=True) if gains[tag] >= MOVED]
    return most_specific(tag for tag in clear if tag not in PASSING)[:2]


def _is_plural(tag: str) -> bool:
    return tag.endswith("s") and not tag.endswith("ss")


def _listed(tags: Sequence[str]) -> str:
    bare = {tag for tag in tags if _is_plural(tag) or tag in UNCOUNTED}
    return " and ".join(tag if tag in bare else f"{'an' if tag[0] in 'aeiou' else 'a'} {tag}" for tag in tags)


def _has(tags: Sequence[str]) -> str:
    return "have" if len(tags) > 1 or _is_plural(tags[0]) else "has"
