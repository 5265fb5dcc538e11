"""Finding where two dates of a tile differ, and putting the difference into a sentence.

A small convolutional network sees every pixel, because most changes in a town are smaller than one of the encoder's
patches. Shapes: B pairs of S pixels a side, which make G cells a side, and K kinds of change.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from scipy import ndimage
from torch import Tensor, nn

FITTED = Path(__file__).with_suffix(".safetensors")  # benchmarks/change.py writes it
CELL = 8  # pixels a side
LAYERS = ((12, 16, 2), (16, 32, 2), (32, 32, 1), (32, 48, 2), (48, 48, 1), (48, 48, 1))  # inputs, outputs and stride
OPPONENTS = ((1 / 3, 1 / 3, 1 / 3), (-1.5, 3, -1.5), (-2, 0, 2))  # brightness, greenness and blueness, from RGB
COVERED = 0.6  # a cell counts if both dates have data on this share of it
GREENER = 4  # a cell that turns this much greener counts less, and at twice as much it is taken for the season
TOP = 8  # a tile's change is the mean chance of so many cells, those that have most likely changed
OUTLINED = 0.7  # a cell lies within the outline if its chance reaches this share of the tile's change

SAME, UNNAMED = "no change", "something has changed that cannot be named"
SENTENCES = {  # for each kind of cell that the detector tells apart
    "none": SAME,
    "solar": "solar panels have appeared",
    "pool": "a swimming pool has appeared",
    "trees": "trees have been removed",
    "roof": "a roof has changed",
    "building": "a building has been built or altered",
    "cleared": "ground has been cleared",
    "paved": "ground has been paved or resurfaced",
    "other": UNNAMED,
}
KINDS = tuple(SENTENCES)
WIDE, CONTEXT = 16, 12  # the tags are read on a change of so many cells, in a window of at least so many a side
CLEAR = 0.5  # a tag is named if its probability rises or falls by this much
# These come and go with the day, the season or the light, or tell only how much there is of something.
PASSING = {"cars", "many cars", "trucks", "trains", "boats", "ships", "airplanes", "waves", "snow", "plowed fields"}
PASSING |= {"grass", "lawn", "dry grass", "few trees", "many trees", "dense buildings"}
PASSING |= {"red roofs", "blue roofs", "white roofs", "metal roofs"}
UNCOUNTED = {"bare ground", "farmland", "forest", "grassland", "scrub", "sand", "desert", "water", "wetland", "sea"}


class Detector(nn.Module):
    """Tells for each cell of a pair what kind of change lies there, if any."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs, stride in LAYERS:
            convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
        self.kinds = nn.Conv2d(LAYERS[-1][1], len(KINDS), 1)
        self.threshold = nn.Buffer(torch.tensor(0.5))  # the change from which a tile is said to have changed

    @classmethod
    def load(cls, device: torch.device) -> Self:
        (detector := cls()).load_state_dict(load_file(FITTED))
        return detector.to(device).eval()

    def forward(self, pairs: Tensor) -> Tensor:
        """Turn (B, 2, 3, S, S) colours in one light into each cell's logits (B, K, G, G)."""
        own = (pairs.new_tensor(OPPONENTS) / 40 @ (pairs - 110).flatten(3)).view(pairs.shape)
        other = own.flip(1)
        # Roofs and trees lean another way on each flight, so a colour is new only if the other date has none near it.
        new = own - own.minimum(_highest_near(other)).maximum(-_highest_near(-other))
        inputs = torch.cat([own, 2 * new], 1).flatten(1, 2)
        return self.kinds(self.layers(inputs.contiguous(memory_format=torch.channels_last)))

    @torch.no_grad()
    def chances(self, pair: np.ndarray) -> np.ndarray:
        """Turn (2, S, S, 4) colours and opacity into each cell's chance (K, G, G) of each kind.

        It is 0 for the kind "none", and in a cell that lacks data or has the same pixels on both dates.
        """
        pixels = torch.tensor(pair, device=self.threshold.device).movedim(-1, 1).float()
        chances = self(in_one_light(pixels[None, :, :3]))[0].softmax(0)
        earlier, later = F.avg_pool2d(greenness(pixels[:, :3]), CELL)
        has_not_greened = (2 - (later - earlier.relu()) / GREENER).clamp(0, 1)
        chances[[kind != "pool" for kind in KINDS]] *= has_not_greened  # a pool's water is greenish too
        differs, opaque = F.avg_pool2d(torch.stack([(pixels[0] != pixels[1]).any(0), pixels[0, 3] > 0]).float(), CELL)
        chances *= (differs > 0) & (opaque >= COVERED)
        chances[0] = 0
        return chances.cpu().numpy()


def in_one_light(pairs: Tensor) -> Tensor:
    """Give both dates of (B, 2, 3, S, S) bytes the same mean and spread in each band."""
    colours = pairs.float().contiguous()
    mean = colours.mean((3, 4), keepdim=True)
    spread = (colours - mean).square().mean((3, 4), keepdim=True).sqrt() + 8  # so that plain ground is not stretched
    return (colours - mean) * (spread.mean(1, keepdim=True) / spread) + mean.mean(1, keepdim=True)


def greenness(colours: Tensor) -> Tensor:
    red, green, blue = colours.unbind(-3)
    return green - (red + blue) / 2


def _highest_near(values: Tensor) -> Tensor:
    """Return the highest value within two pixels of each. On a CPU, this is several times faster than max_pool2d."""
    values = F.pad(values, (2, 2, 2, 2), value=-torch.inf)
    for step in (1, 1, 2):
        values = torch.maximum(values[..., step:], values[..., :-step])
        values = torch.maximum(values[..., step:, :], values[..., :-step, :])
    return values


class Finding(NamedTuple):
    """What the detector found in one tile."""

    change: float  # from 0 to 1
    cells: np.ndarray  # (G, G) tells which lie within the outline
    kind: str  # that of the main patch of those cells
    window: tuple[slice, slice] | None  # the pixels around that patch, if it is wide enough for the tags

    @classmethod
    def of(cls, chances: np.ndarray) -> Self:
        total = chances.sum(0)
        change = round(float(np.sort(total, None)[-TOP:].mean()), 3)
        cells = total >= min(OUTLINED * change, total.max())
        patches, _ = ndimage.label(cells)
        main = patches == 1 + np.bincount(patches[cells] - 1, total[cells] ** 4).argmax()  # the surest cells count most
        points = np.argwhere(main)
        side = max(CONTEXT, int(np.ptp(points, axis=0).max()) + 1)
        top, left = np.clip((points.min(0) + points.max(0) + 1 - side) // 2, 0, len(total) - side) * CELL
        window = np.s_[top : top + side * CELL, left : left + side * CELL]
        return cls(change, cells, KINDS[chances[:, main].sum(1).argmax()], window if len(points) >= WIDE else None)


def sentence(kind: str, gains: Mapping[str, float]) -> str:
    """Say what has changed, given its kind and how far each tag's probability rose there."""
    ranked = sorted((tag for tag in gains if tag not in PASSING), key=gains.__getitem__)
    if not ranked or min(-gains[gone := ranked[0]], gains[come := ranked[-1]]) < CLEAR:
        return SENTENCES[kind]
    return f"{_with_article(gone)} {'have' if _is_plural(gone) else 'has'} become {_with_article(come)}"


def _is_plural(tag: str) -> bool:
    return tag.endswith("s") and not tag.endswith("ss")


def _with_article(tag: str) -> str:
    return tag if _is_plural(tag) or tag in UNCOUNTED else f"{'an' if tag[0] in 'aeiou' else 'a'} {tag}"
