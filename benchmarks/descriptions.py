"""Make a dataset of data/descriptions, by cutting each described image from your copy of its public source.

It also prints how well two describers agreed, and writes that to metrics/descriptions.json.
"""

import argparse
import csv
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning

from sdrsic.formats.things import THINGS, read_marks
from sdrsic.runtime.errors import SdrsicError, exit_on_error, some
from sdrsic.runtime.files import atomic, write_csv, write_json
from sdrsic.runtime.progress import counted
from sdrsic.workspace.paths import METRICS

FOLDER = Path(__file__).parents[1] / "data" / "descriptions"
SOURCES = {  # the folder that each one's file names start from
    "naip": "a clone of jonathanventura/urban-tree-detection-data",
    "rsicd": "RSICD, with its folder RSICD_images",
    "ucm": "UCM-Captions, with its folder imgs",
    "fair": "a clone of hotosm/fAIr-utilities",
    "tcd": "a clone of Restor-Foundation/tcd",
    "opengeos": "a clone of opengeos/data",
}
COMMON = 10  # a tag's agreement is listed if the two describers gave it this often between them

Description = dict[str, str]


def read_descriptions(name: str = "descriptions.csv") -> list[Description]:
    with (FOLDER / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def image_name(row: Description) -> str:
    """Return the name that a described image has in the dataset."""
    parts = [*Path(row["file"]).with_suffix("").parts[-2:], *row["window"].split(), row["shrink"]]
    return f"{row['source']}/{'_'.join(parts)}.png"


def marks_of(row: Description, column: str = "tags") -> tuple[set[str], set[str]]:
    return read_marks(row[column].split("; "))


def cut(row: Description, folder: Path) -> Image.Image:
    """Return the pixels that the describer saw: the first three bands of a square window, perhaps shrunk."""
    path = folder / row["file"]
    if row["source"] in ("naip", "tcd", "opengeos"):
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), rasterio.open(path) as raster:
            image = Image.fromarray(np.moveaxis(raster.read([1, 2, 3]), 0, -1))
    else:
        image = Image.open(path).convert("RGB")
    if row["window"]:
        x, y, side = map(int, row["window"].split())
        image = image.crop((x, y, x + side, y + side))
    return image.reduce(int(row["shrink"]))


def write_dataset(folders: dict[str, Path], out: Path) -> None:
    """Write the images that ``out`` lacks, and a table of captions that `sdrsic add` reads."""
    rows = read_descriptions()
    needed = [row for row in rows if not (out / image_name(row)).exists()]
    if missing := [str(path) for row in needed if not (path := folders[row["source"]] / row["file"]).is_file()]:
        raise SdrsicError(f"These images are missing: {some(missing)}. {FOLDER / 'README.md'} says where to get them.")
    for row in counted("Cutting images", needed):
        with atomic(out / image_name(row)) as scratch:
            cut(row, folders[row["source"]]).save(scratch, "PNG", compress_level=1)
    kept = ("split", "tags", "caption_1", "caption_2", "caption_3")
    write_csv(out / "captions.csv", [{"image": image_name(row)} | {name: row[name] for name in kept} for row in rows])


def agreement() -> dict[str, Any]:
    """Compare the two descriptions of the images that have two, leaving out what either describer was unsure of."""
    rows, both, given = read_descriptions("twice.csv"), Counter[str](), Counter[str]()
    for row in rows:
        (one, one_unsure), (other, other_unsure) = marks_of(row, "first"), marks_of(row, "second")
        both.update(one & other)
        given.update([*(one - other_unsure), *(other - one_unsure)])
    by_tag = {tag: round(200 * both[tag] / given[tag], 1) for tag in THINGS if given[tag] >= COMMON}
    return {"images": len(rows), "f1": round(200 * both.total() / given.total(), 1), "f1_by_tag": by_tag}


def add_sources(parser: argparse.ArgumentParser) -> None:
    for source, what in SOURCES.items():
        parser.add_argument(f"--{source}", type=Path, required=True, help=what)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the dataset's folder")
    add_sources(parser)
    args = parser.parse_args()
    write_dataset(vars(args), args.out)
    counts = Counter(f"{row['source']} {row['split']}" for row in read_descriptions())
    found = {"images": dict(sorted(counts.items())), "agreement": agreement()}
    write_json(METRICS / "descriptions.json", found)
    print(f"{args.out} has {counts.total():,} images. Two describers' tags agree with an F1 of {agreement()['f1']}.")


if __name__ == "__main__":
    with exit_on_error():
        main()
