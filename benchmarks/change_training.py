"""Training the detector of `sdrsic change` on crops of real pairs, with labelled spots or with changes drawn in.

The real pairs show what light, season, leaning roofs and vehicles do. Shapes: B crops of S pixels a side, and K kinds.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sdrsic.indexing.difference import CELL, KINDS, Detector, greenness, in_one_light
from sdrsic.runtime.progress import progress

STEPS, RATE, SIDE = 1800, 0.006, 64
CHANGES, LOOKALIKES = 9, 6  # the crops in a batch that lie around a labelled change, and around a spot without one

# A cell's target is the set of kinds that would be right there, since a drawn change may pass for several.
TARGETS = {kind: [kind] for kind in KINDS} | {"plain": ["none"], "unsure": KINDS, "any": KINDS[1:]}
TARGETS |= {"recoloured": ["roof", "paved"]}
NUMBER = {name: number for number, name in enumerate(TARGETS)}
RIGHT = torch.tensor([[kind in kinds for kind in KINDS] for kinds in TARGETS.values()])
WEIGHTS = torch.tensor([{"plain": 1, "any": 1, "recoloured": 1}.get(name, 4) for name in TARGETS])
AXIS = torch.arange(SIDE) - (SIDE - 1) / 2


class Spot(NamedTuple):
    pair: int
    x: int
    y: int
    kind: str


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def target_maps(pairs: Tensor, spots: Sequence[Spot], is_plain: Tensor) -> Tensor:
    """Return each pixel's target. How far a labelled change reaches is unknown, so the ground around it is unsure."""
    maps = torch.where(is_plain, NUMBER["plain"], NUMBER["unsure"]).byte()[:, None, None].repeat(1, *pairs.shape[-2:])

    def mark(spot: Spot, reach: int, target: str) -> None:
        top, left = max(spot.y - reach, 0), max(spot.x - reach, 0)
        maps[spot.pair, top : spot.y + reach, left : spot.x + reach] = NUMBER[target]

    for spot in spots:
        if spot.kind != "none":
            mark(spot, 16 if spot.kind in ("solar", "pool") else 28, "unsure")
    for spot in spots:
        mark(spot, 8 if spot.kind == "none" else 5, spot.kind)
    return maps


def turned(crops: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Turn and mirror a batch at random."""
    turns, axes = int(torch.randint(4, ())), [-1] * int(torch.randint(2, ()))
    return crops.rot90(turns, (-2, -1)).flip(axes).contiguous(), targets.rot90(turns, (-2, -1)).flip(axes)


def place(suits: Tensor) -> Tensor:
    """Return a point (B, 2) from each crop's centre, at random among the pixels (B, S, S) that suit best."""
    coarse = F.avg_pool2d(suits[:, 8:-8, 8:-8], 4)
    best = (coarse + 8 * torch.rand_like(coarse)).flatten(1).argmax(1)
    return 4.0 * torch.stack(torch.unravel_index(best, coarse.shape[1:]), 1) + 10 - SIDE / 2


def shape(centres: Tensor, sides: Tensor, angles: Tensor, is_round: bool = False) -> Tensor:
    """Return how far each pixel (B, S, S) lies outside a rectangle or an ellipse with these (B, 2) sides."""
    y, x = (AXIS - centres[:, :1])[:, :, None], (AXIS - centres[:, 1:])[:, None]
    cos, sin, (high, wide) = angles.cos(), angles.sin(), sides.T[..., None, None] / 2
    along, across = (x * cos + y * sin).abs(), (y * cos - x * sin).abs()
    if is_round:
        return (torch.hypot(along / wide, across / high) - 1) * high.minimum(wide)
    return (along - wide).maximum(across - high)


def filled(outside: Tensor) -> Tensor:
    return (0.5 - outside / 1.6).clamp(0, 1)


def sides(count: int, short: tuple[float, float], long: tuple[float, float]) -> Tensor:
    return torch.stack([uniform(*short, count), uniform(*long, count)], 1)


# Each of these takes crops, other crops and angles. It returns a mask (B, S, S) and the colours that go under it.
def solar(crops: Tensor, others: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    count, grey, green = len(crops), crops.mean(2), greenness(crops).amax(1)
    centres = place(-3 * (green - 2).relu() - (95 - grey.amin(1)).relu() - 0.3 * (grey[:, 0] - grey[:, 1]).abs())
    first = shape(centres, sides(count, (4, 8), (9, 18)), angles)
    second = shape(centres + uniform(-8, 8, count, 2), sides(count, (3, 6), (4, 11)), angles)
    on_roof = ((grey.amin(1) - 60) / 20).clamp(0, 1) * ((12 - green) / 5).clamp(0, 1)
    colour = uniform(45, 88, count, 1) + uniform(0, 1.2, count, 1) * torch.tensor([-7, -1, 10])
    return filled(first.minimum(second)) * on_roof, colour[:, None, :, None, None] + 0.12 * (crops - 110)


def pool(crops: Tensor, others: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    count = len(crops)
    outside = shape(uniform(-20, 20, count, 2), sides(count, (6, 10), (8, 18)), angles, bool(torch.rand(()) < 0.5))
    tint = torch.tensor([-45, 16, 24]) + 5 * torch.randn(count, 3)
    water = (uniform(85, 175, count, 1) + uniform(0.5, 1.3, count, 1) * tint)[:, None, :, None, None]
    colours = uniform(140, 200, count, 1, 1, 1, 1).lerp(water, filled(outside)[:, None, None])
    return filled(outside - uniform(0, 3, count, 1, 1)), colours + 0.15 * (crops - 110) + 0.08 * (others - 110)


def trees(crops: Tensor, others: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    count, grey = len(crops), crops.mean(2).amax(1)
    centres = place(greenness(crops).amin(1).clamp(max=14) - 0.5 * (grey - 85).relu())
    crown = filled(shape(centres, uniform(15, 32, count, 2), angles, is_round=True))
    return crown * ((115 - grey) / 20).clamp(0, 1), others


def recoloured(crops: Tensor, others: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    count = len(crops)
    centres = place(-3 * (greenness(crops).amax(1) - 2).relu() - (80 - crops.mean(2).amin(1)).relu())
    y, x = (centres + SIDE / 2).long().T
    own = crops[torch.arange(count), :, :, y, x][..., None, None]
    alike, grey = (2 - (crops - own).abs().mean(2).amax(1) / 14).clamp(0, 1), own.mean((1, 2), keepdim=True)
    step = uniform(35, 80, count, 1, 1, 1, 1) * (120 - grey + 30 * torch.randn_like(grey)).sign()
    return filled(shape(centres, sides(count, (12, 40), (16, 80)), angles)) * alike, crops + step - (own - grey) / 2


def pasted(crops: Tensor, others: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    lengths = uniform(2.8, 4.5, len(crops), 1).exp() * uniform(0.7, 1.3, len(crops), 2)
    return filled(shape(place(-(greenness(crops).amin(1) - 4).relu()), lengths, angles)), others


Drawing = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
DRAWINGS: dict[str, tuple[Drawing, int]] = {  # by their targets, each with its number of crops in a batch
    "solar": (solar, 3),
    "pool": (pool, 2),
    "trees": (trees, 2),
    "recoloured": (recoloured, 2),
    "any": (pasted, 7),
}


def draw(target: str, crops: Tensor, targets: Tensor, others: Tensor) -> None:
    """Draw a change into the crops and their targets. A fifth get it on both dates, so that seams tell nothing."""
    count = len(crops)
    mask, colours = DRAWINGS[target][0](crops, others, uniform(0, math.pi, count, 1, 1))
    on_both, is_later = torch.rand(count) < 0.2, torch.rand(count) < (0.5 if target in ("any", "recoloured") else 1)
    dates = torch.stack([on_both | ~is_later, on_both | is_later], 1)[..., None, None, None]
    step = (colours - crops) * mask[:, None, None] * dates
    crops += step

    def mean_within(values: Tensor) -> Tensor:
        return (values * mask).sum((1, 2)) / (mask.sum((1, 2)) + 1)

    is_clear = (mean_within(step.abs().sum(1).mean(1)) > 18) & (mask.sum((1, 2)) > 14)
    is_clear &= mean_within(greenness(colours).mean(1)) < (torch.inf if target == "pool" else 8)  # green may be growth
    shares = F.avg_pool2d(mask, CELL)
    core = (shares >= shares.amax((1, 2), keepdim=True) / 2) & (is_clear & ~on_both)[:, None, None]
    targets[(F.max_pool2d(mask, CELL + 4, CELL, 2) > 0.3) & ~on_both[:, None, None]] = NUMBER["unsure"]
    targets[core] = NUMBER[target]


def relit(crops: Tensor) -> Tensor:
    """Vary each date's contrast, saturation, brightness and tint."""
    grey, each = crops.mean(2, keepdim=True), (len(crops), 2, 1, 1, 1)
    shift = 110 + 5 * torch.randn(each) + 1.5 * torch.randn(len(crops), 2, 3, 1, 1) + 8 * torch.randn(each)[:, :1]
    return (grey - 110) * uniform(0.85, 1.15, *each) + (crops - grey) * uniform(0.75, 1.3, *each) + shift


def batches(pairs: Tensor, spots: Sequence[Spot], is_plain: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield crops (B, 2, 3, S, S) and their cells' targets without end."""
    maps, lit = target_maps(pairs, spots, is_plain), [in_one_light(pair[None])[0] for pair in pairs]
    changes = [spot for spot in spots if spot.kind not in ("none", "unsure")]
    lookalikes = [spot for spot in spots if spot.kind == "none"]
    counts, plain, last = [count for _, count in DRAWINGS.values()], is_plain.nonzero(), pairs.shape[-1] - SIDE
    while True:
        near = [
            group[number]
            for group, count in ((changes, CHANGES), (lookalikes, LOOKALIKES))
            for number in torch.randint(len(group), (count,))
        ]
        numbers = [spot.pair for spot in near] + plain[torch.randint(len(plain), (sum(counts) + 1,)), 0].tolist()
        corners = torch.randint(last + 1, (len(numbers), 2))
        corners[: len(near)] = torch.tensor([spot[1:3] for spot in near]) - torch.randint(16, SIDE - 16, (len(near), 2))
        windows = list(zip(numbers, corners.clamp(0, last).tolist(), strict=True))
        crops = torch.stack([lit[n][..., y : y + SIDE, x : x + SIDE] for n, (x, y) in windows])
        targets = torch.stack([maps[n, y : y + SIDE, x : x + SIDE] for n, (x, y) in windows])
        targets = targets[:, CELL // 2 :: CELL, CELL // 2 :: CELL].long()

        crops[CHANGES::2], swapped = crops[CHANGES::2].flip(1), targets[CHANGES::2]  # half go back in time
        swapped[~RIGHT[swapped, 0]] = NUMBER["any"]
        crops[-1, 0], targets[-1] = crops[-1, 1], NUMBER["plain"]  # the last has the same date twice
        free = crops[len(near) : -1], targets[len(near) : -1], crops[len(near) : -1].roll(7, 0)
        for target, *own in zip(DRAWINGS, *(part.split(counts) for part in free), strict=True):
            draw(target, *own)
        yield turned(relit(crops), targets)


def train(pairs: Tensor, spots: Sequence[Spot], is_plain: Tensor) -> Detector:
    """Train on (N, 2, 3, H, W) bytes. Where a pair ``is_plain``, the ground away from its spots counts as unchanged."""
    torch.manual_seed(0)
    detector = Detector().to(memory_format=torch.channels_last)
    detector.kinds.get_parameter("bias").data[0] = 4  # nearly every cell is unchanged
    optimizer = torch.optim.AdamW(detector.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=STEPS, pct_start=0.08)
    with progress("Training", STEPS) as advance:
        for crops, targets in islice(batches(pairs, spots, is_plain), STEPS):
            chances = detector(crops).movedim(1, -1).log_softmax(-1)
            loss = -(chances.masked_fill(~RIGHT[targets], -torch.inf).logsumexp(-1) * WEIGHTS[targets]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            advance(1)
    return detector.eval()
