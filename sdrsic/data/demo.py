"""The demo dataset and corpus, generated in the layouts of the real ones.

Each painter draws an aerial-looking scene, and returns phrases that are true of it.
"""

import math
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sdrsic.runtime.files import write_json, write_text

SIZE = 224
NUMBERS = {2: "two", 3: "three", 4: "four"}
GROUND = {"green": (88, 122, 66), "brown": (134, 106, 74), "yellow": (190, 172, 104)}
WATER = {"blue": (44, 82, 124), "green": (52, 104, 92)}
ROOFS = {"red": (168, 78, 62), "grey": (150, 152, 158), "white": (228, 228, 222)}
ASPHALT, CONCRETE, SHADOW, WHITE, SAND = (72, 72, 76), (152, 150, 144), (38, 42, 40), (236, 236, 232), (212, 194, 152)

Colour = tuple[int, int, int]
Pen = ImageDraw.ImageDraw

OPENINGS = ("", "this is ", "here we see ")
SOURCES = ("officials said on monday that", "according to the new survey ,", "reports say that", "", "", "")
ASIDES = ("north of the town", ", the ministry said", "in pictures taken last week", "", "", "")


def _shade(rng: Random, colour: Colour, spread: int = 12) -> Colour:
    shift = rng.randint(-spread, spread)
    return colour[0] + shift, colour[1] + shift, colour[2] + shift


def _fill(pen: Pen, rng: Random, colour: Colour) -> None:
    pen.rectangle((0, 0, SIZE, SIZE), _shade(rng, colour))


def _places(rng: Random, count: int) -> list[tuple[int, int]]:
    """Return centres that keep objects apart."""
    corners = rng.sample([(x, y) for x in (58, 166) for y in (58, 166)], count)
    return [(x + rng.randint(-10, 10), y + rng.randint(-10, 10)) for x, y in corners]


def _trees(pen: Pen, rng: Random, count: int) -> None:
    for _ in range(count):
        x, y, radius = rng.randrange(SIZE), rng.randrange(SIZE), rng.randint(5, 10)
        pen.circle((x + 3, y + 3), radius, SHADOW)
        pen.circle((x, y), radius, _shade(rng, (46, 88, 48), 16))


def farmland(pen: Pen, rng: Random) -> list[str]:
    colour, edge = rng.choice(list(GROUND)), 0
    while edge < SIZE:
        width, crop = rng.randint(40, 90), _shade(rng, GROUND[colour], 18)
        pen.rectangle((edge, 0, edge + width, SIZE), crop, outline=SAND, width=2)
        for furrow in range(edge + 5, edge + width - 2, 5):
            pen.line((furrow, 0, furrow, SIZE), _shade(rng, crop, 14))
        edge += width
    return [f"a piece of {colour} farmland", f"some {colour} fields side by side", f"{colour} crops in straight rows"]


def forest(pen: Pen, rng: Random) -> list[str]:
    _fill(pen, rng, GROUND["yellow"])
    if rng.random() < 0.5:
        _trees(pen, rng, 700)
        return ["a dense forest of green trees", "a dense forest", "many green trees close together"]
    _trees(pen, rng, 30)
    return ["some trees scattered on dry land", "sparse trees on yellow ground", "dry land with a few trees"]


def river(pen: Pen, rng: Random) -> list[str]:
    water, phase = rng.choice(list(WATER)), rng.uniform(0, 6)
    _fill(pen, rng, GROUND["green"])
    _trees(pen, rng, 120)
    course = [(112 + 45 * math.sin(phase + y / 45), y) for y in range(-20, SIZE + 20)]
    for radius, colour in ((24, SAND), (20, WATER[water])):
        for point in course:
            pen.circle(point, radius, colour)
    return [f"a {water} river with trees on both banks", f"a winding {water} river", f"a {water} river in the woods"]


def houses(pen: Pen, rng: Random) -> list[str]:
    roof = rng.choice(list(ROOFS))
    _fill(pen, rng, GROUND["green"])
    _trees(pen, rng, 40)
    for road in range(rng.randint(30, 60), SIZE + 40, 100):
        pen.rectangle((0, road - 7, SIZE, road + 7), ASPHALT)
        for x in range(rng.randint(0, 12), SIZE, 36):
            for y in (road - 38, road + 14):
                pen.rectangle((x + 3, y + 3, x + 27, y + 25), SHADOW)
                pen.rectangle((x, y, x + 24, y + 22), _shade(rng, ROOFS[roof]))
                pen.line((x, y + 11, x + 24, y + 11), _shade(rng, ROOFS[roof], 25), 2)
    return [f"many houses with {roof} roofs", f"a residential area with {roof} roofs", f"{roof} houses along a road"]


def airport(pen: Pen, rng: Random) -> list[str]:
    count = rng.choice(list(NUMBERS))
    _fill(pen, rng, CONCRETE)
    pen.line((0, 112, SIZE, 112), (206, 180, 70), 2)
    half = [(0, -38), (4, -30), (4, -9), (35, 9), (35, 14), (4, 6), (3, 26), (14, 34), (14, 38), (0, 35)]
    outline = half + [(-x, y) for x, y in reversed(half)]
    for x, y in _places(rng, count):
        for offset, colour in ((4, ASPHALT), (0, WHITE)):
            pen.polygon([(x + dx + offset, y + dy + offset) for dx, dy in outline], colour)
    planes = NUMBERS[count]
    return [f"{planes} white planes at the airport", f"an airport with {planes} planes", f"{planes} parked planes"]


def tanks(pen: Pen, rng: Random) -> list[str]:
    count = rng.choice(list(NUMBERS))
    _fill(pen, rng, GROUND["brown"])
    for x, y in _places(rng, count):
        radius = rng.randint(26, 36)
        pen.circle((x + 7, y + 6), radius, SHADOW)
        pen.circle((x, y), radius, WHITE, outline=CONCRETE, width=2)
        pen.circle((x, y), 3, CONCRETE)
    many = NUMBERS[count]
    return [f"{many} white storage tanks on the ground", f"{many} round storage tanks", f"bare land with {many} tanks"]


def harbor(pen: Pen, rng: Random) -> list[str]:
    water = rng.choice(list(WATER))
    _fill(pen, rng, WATER[water])
    for pier in range(rng.randint(30, 60), SIZE, 90):
        pen.rectangle((0, pier - 3, SIZE, pier + 3), CONCRETE)
        for x in range(4, SIZE, 15):
            for side in (-1, 1):
                if rng.random() < 0.75:
                    stern, bow = pier + 5 * side, pier + rng.randint(24, 34) * side
                    hull = [(x, stern), (x + 9, stern), (x + 9, bow - 8 * side), (x + 4, bow), (x, bow - 8 * side)]
                    pen.polygon(hull, _shade(rng, WHITE))
    return [f"many boats docked in {water} water", f"a harbor with {water} water", "lots of white boats at the harbor"]


PAINTERS: tuple[Callable[[Pen, Random], list[str]], ...] = (farmland, forest, river, houses, airport, tanks, harbor)


def paint(rng: Random, kind: int) -> tuple[Image.Image, list[str]]:
    """Return a scene with its phrases. It is turned at random, and has the blur and grain of a photograph."""
    image = Image.new("RGB", (SIZE, SIZE))
    phrases = PAINTERS[kind % len(PAINTERS)](ImageDraw.Draw(image), rng)
    image = image.rotate(90 * rng.randrange(4)).filter(ImageFilter.GaussianBlur(0.7))
    grain = np.random.default_rng(rng.getrandbits(32)).normal(0, 4, (SIZE, SIZE, 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8)), phrases


def write_dataset(folder: Path, images: int = 280) -> None:
    """Write images with five captions, of which at most three differ, as in the real sets. The split is 8:1:1."""
    rng, entries = Random(0), []
    (folder / "imgs").mkdir(parents=True, exist_ok=True)
    for number in range(images):
        image, phrases = paint(rng, number)
        image.save(folder / "imgs" / f"demo_{number}.png")
        distinct = [f"{rng.choice(OPENINGS)}{phrase} .".capitalize() for phrase in phrases[: rng.choice((1, 2, 3, 3))]]
        captions = distinct + rng.choices(distinct, k=5 - len(distinct))
        entries.append(
            {
                "filename": f"demo_{number}.png",
                "imgid": number,
                "split": {8: "val", 9: "test"}.get(number % 10, "train"),
                "sentences": [{"raw": caption} for caption in captions],
            }
        )
    write_json(folder / "dataset.json", {"dataset": "sdrsic demo (generated)", "images": entries})


def write_corpus(folder: Path, pairs: int = 8000) -> None:
    """Write texts about the scenes in the style of news. Each headline is the subject of its first sentence."""
    rng = Random(1)
    phrases = sorted({phrase for kind in range(12 * len(PAINTERS)) for phrase in paint(rng, kind)[1]})

    def sentence(subject: str) -> str:
        return " ".join(f"{rng.choice(SOURCES)} {rng.choice(OPENINGS)}{subject} {rng.choice(ASIDES)} .".split())

    for split, count in (("train", pairs), ("valid", pairs // 20)):
        subjects = [rng.sample(phrases, rng.randint(1, 4)) for _ in range(count)]
        write_text(folder / f"{split}.article.txt", "".join(" ".join(map(sentence, row)) + "\n" for row in subjects))
        write_text(folder / f"{split}.title.txt", "".join(row[0] + "\n" for row in subjects))
