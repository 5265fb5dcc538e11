"""Draw docs/captions.jpg: some held-out tiles, each above the ready model's caption and confidence."""

import argparse
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import sdrsic
from benchmarks.ready import DATASET

TILES = ("claremont_2020_9", "claremont_2020_48", "eureka_2020_15", "claremont_2020_7")  # the last is a failure
SIDE, GAP, TEXT, LETTERS = 256, 10, 125, 36  # in pixels, and the letters of a line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path, default=DATASET, help="the folder that `make ready` cut images into")
    folder = parser.parse_args().dataset / "naip"
    rows = sdrsic.load().describe(folder / f"images_{tile}_1.png" for tile in TILES)
    page = Image.new("RGB", (len(rows) * (SIDE + GAP) + GAP, SIDE + 2 * GAP + TEXT), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    for place, row in enumerate(rows):
        left = GAP + place * (SIDE + GAP)
        page.paste(Image.open(row["image"]).resize((SIDE, SIDE)), (left, GAP))
        pen.multiline_text((left, SIDE + 2 * GAP), textwrap.fill(row["caption"], LETTERS), "black", font)
        pen.text((left, SIDE + TEXT - 5), f"confidence {row['confidence']:.2f}", "dimgray", font)
    page.save("docs/captions.jpg", quality=88)


if __name__ == "__main__":
    main()
