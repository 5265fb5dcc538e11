"""params.yaml's ``datasets.NAME``, which `sdrsic add` writes from its flags."""

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from sdrsic.data.annotations import Annotations, load_annotations
from sdrsic.data.locate import locate
from sdrsic.data.source import CONTROL, Entry, Problem, ReadOptions, noted, printable
from sdrsic.data.splits import draw_split, split_of_folder
from sdrsic.formats.dataset import SPLITS
from sdrsic.imagery.images import open_picture, read_pixels, walk
from sdrsic.imagery.pixels import Imagery, ImagerySettings
from sdrsic.imagery.survey import ImageInfo, inspect_image
from sdrsic.runtime.devices import workers
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import progress


class DatasetSettings(ReadOptions):
    split_seed: int | None = Field(default=None, ge=0, lt=2**32)
    skip_unreadable: bool = False
    imagery: ImagerySettings = ImagerySettings()


# A user's dataset folder: its annotations, the file of each image, the split, and all that is odd about them.

BATCH = 256  # images handed to the threads at once


@dataclass
class Dataset:
    annotations: Annotations
    entries: list[Entry]  # in the order of their names
    paths: dict[str, str]  # within the folder. This and the next two have the readable images, by name
    infos: dict[str, ImageInfo]
    hashes: dict[str, str]  # of the pixels
    seed: int | None  # of the split, if it is not all given
    problems: list[Problem]


def examine(path: Path, settings: DatasetSettings) -> Dataset:
    """Read a folder, or a file and the images around it. What would stop training is noted and not refused."""
    annotations = load_annotations(path, settings)
    entries = sorted(annotations.entries, key=lambda entry: entry.name)
    paths, problems = locate(entries, list(walk(annotations.folder)))
    entries = _grouped(path, _split_by_folder(entries, paths, settings), paths, settings)
    infos, hashes, unreadable = _inspect(annotations.folder, paths)
    paths = {name: paths[name] for name in infos}
    if settings.skip_unreadable and paths:
        entries = [entry for entry in entries if entry.name in paths]
    seed = None
    if paths and _draws(entries, settings):
        entries, seed = draw_split(entries, hashes, settings.split_seed)
    problems += noted("unreadable_images", unreadable, "{} [image|images] cannot be read.", None)
    return Dataset(annotations, entries, paths, infos, hashes, seed, annotations.problems + problems)


def _draws(entries: list[Entry], settings: DatasetSettings) -> bool:
    return settings.split != "auto" or not any(entry.split for entry in entries)


def _split_by_folder(entries: list[Entry], paths: dict[str, str], settings: DatasetSettings) -> list[Entry]:
    """Images under train/ and test/ have a split even if their annotations give none."""
    splits = [split_of_folder(paths.get(entry.name, entry.name)) for entry in entries]
    if settings.split == "new" or any(entry.split for entry in entries) or len(set(splits) - {None}) < 2:
        return entries
    return [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]


def _grouped(path: Path, entries: list[Entry], paths: dict[str, str], settings: DatasetSettings) -> list[Entry]:
    if settings.group_by is None:
        return entries
    if not _draws(entries, settings):
        raise SdrsicError(f"{path} has a split already, so --group-by would do nothing. Add --split new to replace it.")
    if any(entry.group is not None for entry in entries):
        return entries
    if settings.group_by != "folder":
        raise SdrsicError(
            f"{path} has no column {settings.group_by!r}. Give --group-by one of the annotations' columns, "
            "or `folder` to keep each folder's images together."
        )
    return [replace(entry, group=paths.get(entry.name, entry.name).rpartition("/")[0] or ".") for entry in entries]


def _inspect(folder: Path, paths: dict[str, str]) -> tuple[dict[str, ImageInfo], dict[str, str], list[str]]:
    """What the readable images are like, their hashes, and what is wrong with each of the others."""

    def look(path: str) -> tuple[ImageInfo, str] | str:
        if CONTROL.search(path):
            return f"{path} has a control character or a byte that is not UTF-8 in its path. Rename it."
        try:
            info = inspect_image(folder / path)
            return info, _hash_pixels(folder / path, info)
        except SdrsicError as error:
            return str(error).replace(str(folder / path), path)
        except OSError as error:
            return f"{path} cannot be read ({error.strerror})."

    infos, hashes, unreadable, names = {}, {}, [], list(paths)
    with ThreadPoolExecutor(workers()) as pool, progress("Checking images", len(names)) as advance:
        for batch in (names[start : start + BATCH] for start in range(0, len(names), BATCH)):
            for name, result in zip(batch, pool.map(look, map(paths.__getitem__, batch)), strict=True):
                if isinstance(result, str):
                    unreadable.append(result)
                else:
                    infos[name], hashes[name] = result
            advance(len(batch))
    return infos, hashes, unreadable


def _hash_pixels(path: Path, info: ImageInfo) -> str:
    """The files of identical images may differ, as those in UCM and in RSICD do."""
    with open_picture(path) as image:
        pixels = image and (image.convert("RGBA") if image.mode == "P" else image).convert("RGB").tobytes()
    pixels = pixels or read_pixels(path, Imagery(bands=[1, 2, 3] if info.bands > 2 else [1])).values.tobytes()
    return hashlib.sha256(f"{info.width}:".encode() + pixels).hexdigest()


# What a dataset must have before anything is trained on it.

UNUSABLE = ("missing_images", "unreadable_images", "ambiguous_images")
LISTED = 20  # images of each kind


def read_dataset(folder: Path, settings: DatasetSettings) -> Dataset:
    """A dataset whose every image can be read and has a split."""
    dataset = examine(folder, settings)
    bad = [problem for problem in dataset.problems if problem.kind in UNUSABLE]
    if bad and not (settings.skip_unreadable and dataset.paths):
        listed = "".join(map(_listed, bad))
        raise SdrsicError(f"{folder} has images that cannot be used.\n{listed}{_remedy(folder, dataset, bad)}")
    for problem in split_problems(dataset):
        raise SdrsicError(f"{folder}: {problem}")
    return dataset


def split_problems(dataset: Dataset) -> list[Problem]:
    counts = Counter(entry.split for entry in dataset.entries)
    if set(counts) == {None}:  # annotations alone; a split is made once there are images
        return []
    if dataset.seed is None:
        fix = "Add some; or give --split fill to take what is lacking from train, or --split new for a new split."
    elif any(entry.group for entry in dataset.entries):
        fix = f"Its {len({entry.group for entry in dataset.entries}):,} groups are too few. Group by something finer."
    else:
        fix = "Add images that differ from these, or give another --split-seed."
    loose = [entry.name for entry in dataset.entries if entry.split is None]
    problems = noted(
        "unsplit_images", loose, "{} [image has|images have] no split. Give --split fill to place [it|them]."
    )
    if empty := [split for split in SPLITS if not counts[split]]:
        problems.append(
            Problem("empty_splits", len(empty), f"No image is in the {' or '.join(empty)} split. {fix}", [])
        )
    elif counts["val"] == 1:
        fix = "Move more images to val, or give --split new." if dataset.seed is None else fix
        problems.append(Problem("small_splits", 1, f"There is one val image, whose CIDEr would always be 0. {fix}", []))
    return problems


def _listed(problem: Problem) -> str:
    shown = problem.examples[:LISTED]
    more = [f"and {problem.count - len(shown):,} more"] * (problem.count > len(shown))
    return f"{problem.message.removesuffix('.')}:\n" + "".join(f"  {printable(line)}\n" for line in shown + more)


def _remedy(folder: Path, dataset: Dataset, bad: list[Problem]) -> str:
    links = [path.name for path in folder.iterdir() if path.is_symlink() and path.is_dir()]
    why = f"{printable(links[0])} is a link, and DVC would not see edits behind it. " if links else ""
    if not dataset.paths and bad[0].kind == "missing_images":
        return f"{why}Put the images in that folder or below it, or give a folder that holds them and the annotations."
    full = " `sdrsic audit --json` lists them all." if any(problem.count > LISTED for problem in bad) else ""
    return f"{why}Mend them, or leave them out with `sdrsic add --skip-unreadable`.{full}"
