"""Pictures that are no aerial images, drawn from a seed: documents, noise, cloud and blank tiles."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 256
LETTERS = list("eeeetttaaaooiinnsshhrdlcumwfgypb")


def document(rng: np.random.Generator) -> Image.Image:
    page, size = (
        Image.new("RGB", (2 * SIDE, 2 * SIDE), tuple(rng.integers(225, 256, 3).tolist())),
        int(rng.integers(11, 30)),
    )
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    for top in range(20, 2 * SIDE - 30, round(1.5 * size)):
        words = ("".join(rng.choice(LETTERS, rng.integers(2, 9))) for _ in range(rng.integers(200, 300) // size))
        pen.text((24, top), " ".join(words), "black", font)
    return page


def noise(rng: np.random.Generator) -> Image.Image:
    side, bands = SIDE // int(rng.choice([1, 2, 4])), int(rng.choice([1, 3]))
    values = rng.normal(128, rng.uniform(30, 90), (side, side, bands)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(np.broadcast_to(values, (side, side, 3)).copy())


def cloud(rng: np.random.Generator) -> Image.Image:
    """Draw a tile that cloud covers whole, as bright noise whose power falls with its frequency."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE))) + 1 / SIDE
    field = np.fft.ifft2(np.fft.fft2(rng.normal(size=(SIDE, SIDE))) / frequency ** rng.uniform(1.5, 2.2)).real
    shade = rng.uniform(205, 235) + rng.uniform(8, 25) * (field - field.mean()) / field.std()
    return Image.fromarray((shade[..., None] * [0.97, 0.98, 1]).clip(0, 255).astype(np.uint8))


def blank(rng: np.random.Generator) -> Image.Image:
    colour = [(0, 0, 0), (255, 255, 255), tuple(rng.integers(0, 256, 3).tolist())][rng.choice([0, 1, 2, 2, 2])]
    return Image.new("RGB", (SIDE, SIDE), colour)


KINDS: dict[str, Callable[[np.random.Generator], Image.Image]] = {
    kind.__name__: kind for kind in (document, noise, cloud, blank)
}
