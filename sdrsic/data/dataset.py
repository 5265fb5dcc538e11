"""A user's dataset folder: its annotations, the file of each image, the split, and all that is odd about them."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from pydantic import Field

from sdrsic.data.captions.annotations import Annotations, load_annotations
from sdrsic.data.captions.entries import CONTROL, NO_PAIRS, Entry, Problem, ReadOptions, are_pair, is_image, noted, stem
from sdrsic.data.splits import draw_split, split_of_folder
from sdrsic.formats.dataset import SPLITS
from sdrsic.imagery.images import open_picture, read_pixels, require_few_pixels, walk
from sdrsic.imagery.pixels import Imagery, ImagerySettings
from sdrsic.imagery.sources import is_local
from sdrsic.imagery.survey import ImageInfo, inspect_image
from sdrsic.imagery.tiles import Tile
from sdrsic.results.files import printable
from sdrsic.results.reading import ImageFinder, MissingImage
from sdrsic.runtime.devices import workers
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import progress

BATCH = 256  # images handed to the threads at once

COCO_2014 = re.compile(r"coco_(?:train|val)2014_(?=\d{12}$)")  # the 2017 release drops this prefix
UPLOAD = re.compile(r"^[0-9a-f]{8}-")  # what Label Studio puts before a name, whose spaces become underscores
UC_MERCED = (
    *("agricultural", "airplane", "baseballdiamond", "beach", "buildings", "chaparral", "denseresidential", "forest"),
    *("freeway", "golfcourse", "harbor", "intersection", "mediumresidential", "mobilehomepark", "overpass"),
    *("parkinglot", "river", "runway", "sparseresidential", "storagetanks", "tenniscourt"),
)

Fit = tuple[int, ...]  # how well a file fits a name; more is better


class DatasetSettings(ReadOptions):
    """These are the settings under ``datasets.NAME`` in params.yaml, which `sdrsic add` writes from its flags."""

    split_seed: int | None = Field(default=None, ge=0, lt=2**32)
    skip_unreadable: bool = False
    weigh: dict[str, Annotated[float, Field(gt=0, le=100)]] = {}  # files of captions that overrule the rest, by weight
    imagery: ImagerySettings = ImagerySettings()


@dataclass
class Dataset:
    annotations: Annotations
    entries: list[Entry]  # in the order of their names
    paths: dict[str, str]  # within the folder. This and the next two have the readable images, by name
    infos: dict[str, ImageInfo]
    hashes: dict[str, str]  # of the pixels
    seed: int | None  # of the split, if it is not all given
    problems: list[Problem]
    weights: dict[str, float] = field(default_factory=dict)  # of the images that a weighed file lists


def examine(path: Path, settings: DatasetSettings, anywhere: bool = False) -> Dataset:
    """Read a folder, or a file and the images around it. Whatever would stop training is noted, but not refused.

    With ``anywhere``, a table may also name images outside its folder, and tiles of them, as sdrsic's own tables do.
    """
    others = settings.model_copy(update={"annotations": [n for n in settings.annotations if n not in settings.weigh]})
    annotations = load_annotations(path, others, [path / name for name in settings.weigh])
    files = list(walk(annotations.folder))
    weights = _overrule(annotations, settings.weigh, files)
    entries = sorted(annotations.entries, key=lambda entry: entry.name)
    paths, problems = _locate_rows(path, entries, files) if anywhere and path.is_file() else locate(entries, files)
    entries = _grouped(path, _split_by_folder(entries, paths, settings), paths, settings)
    tiles = {entry.name: entry.result.tile for entry in entries if anywhere and entry.result and entry.result.tile}
    infos, hashes, unreadable = _inspect(annotations.folder, paths, tiles)
    paths = {name: paths[name] for name in infos}
    if settings.skip_unreadable and paths:
        entries = [entry for entry in entries if entry.name in paths]
    kept = [replace(entry, split="train") for entry in entries if entry.name in weights]
    entries, seed = [entry for entry in entries if entry.name not in weights], None
    if paths and _draws(entries, settings):
        entries, seed = draw_split(entries, hashes, settings.split_seed)
    entries = sorted(entries + kept, key=lambda entry: entry.name)
    problems += noted("unreadable_images", unreadable, "{} [image|images] cannot be read.", None)
    return Dataset(annotations, entries, paths, infos, hashes, seed, annotations.problems + problems, weights)


def _overrule(annotations: Annotations, weigh: dict[str, float], files: list[str]) -> dict[str, float]:
    """Put the captions and tags of each weighed file in place of its images' own, and return their weights."""
    entries, weights = {entry.name: entry for entry in annotations.entries}, {}
    for file, weight in weigh.items():
        names = {path: name for name, path in locate(list(entries.values()), files)[0].items()}
        read = load_annotations(annotations.folder / file, ReadOptions(split="new"))
        found = [replace(entry, home=file.rpartition("/")[0]) for entry in read.entries]
        paths = locate(found, files)[0]
        for entry in found:
            name = names.get(paths.get(entry.name, ""), entry.name)
            before = entries.get(name, entry)
            entries[name] = replace(before, captions=entry.captions, tags=entry.tags or before.tags)
            weights[name] = weight
        annotations.files.append(file)
        annotations.problems += read.problems
    annotations.entries = list(entries.values())
    return weights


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


def _draws(entries: list[Entry], settings: DatasetSettings) -> bool:
    """Tell whether any part of the split is to be drawn."""
    return settings.split != "auto" or not any(entry.split for entry in entries)


def _split_by_folder(entries: list[Entry], paths: dict[str, str], settings: DatasetSettings) -> list[Entry]:
    """Give images under folders such as train/ and test/ that split, if their annotations give none."""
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


def _inspect(
    folder: Path, paths: dict[str, str], tiles: dict[str, Tile]
) -> tuple[dict[str, ImageInfo], dict[str, str], list[str]]:
    """Return each readable image's description and hash, and a message for each of the others."""

    def look(name: str) -> tuple[ImageInfo, str] | str:
        if CONTROL.search(path := paths[name]):
            return f"{path} has a control character or a byte that is not UTF-8 in its path. Rename it."
        try:
            if name in tiles or not is_local(path):
                return _inspect_tile(path, tiles.get(name))
            info = inspect_image(folder / path)
            return info, _hash_pixels(folder / path, info)
        except SdrsicError as error:
            return str(error).replace(str(folder / path), path)
        except OSError as error:
            return f"{path} cannot be read ({error.strerror})."

    infos, hashes, unreadable, names = {}, {}, [], list(paths)
    with ThreadPoolExecutor(workers()) as pool, progress("Checking images", len(names)) as advance:
        for batch in (names[start : start + BATCH] for start in range(0, len(names), BATCH)):
            for name, result in zip(batch, pool.map(look, batch), strict=True):
                if isinstance(result, str):
                    unreadable.append(result)
                else:
                    infos[name], hashes[name] = result
            advance(len(batch))
    return infos, hashes, unreadable


def _inspect_tile(path: str, tile: Tile | None) -> tuple[ImageInfo, str]:
    from sdrsic.imagery.rasters import open_raster

    with open_raster(path) as raster:
        tile, bands = tile or Tile(0, 0, raster.width, raster.height), raster.bands
        tile.require_within(raster.name, raster.width, raster.height)
        require_few_pixels(raster.name, tile.width, tile.height, raster.pixel_bytes)
        pixels = raster.read(_first_bands(bands.count), tile).values.tobytes()
    info = ImageInfo(tile.width, tile.height, bands.count, raster.dtype, None, bands)
    return info, hashlib.sha256(f"{tile.width}:".encode() + pixels).hexdigest()


def _locate_rows(table: Path, entries: Sequence[Entry], files: Sequence[str]) -> tuple[dict[str, str], list[Problem]]:
    """Find images as `map` and `train` do. Any other table's names are also matched within its folder."""
    finder, paths, missing, unclear = ImageFinder(table), {}, [], []
    for entry in entries:
        try:
            paths[entry.name] = finder.find(entry.result._asdict() if entry.result else {"image": entry.name})
        except MissingImage:
            missing.append(entry.name)
        except SdrsicError as error:
            unclear.append(str(error))
    if all(entry.result and not entry.split for entry in entries):
        return paths, [
            *noted("missing_images", missing, "{} [image is|images are] missing."),
            *noted("ambiguous_images", unclear, "{} [row does|rows do] not match one file."),
        ]
    inside = f"{os.path.abspath(table.parent)}{os.sep}"  # noqa: PTH100 (links stay as they are)
    outside = {name: path for name, path in paths.items() if not path.startswith(inside)}
    within, problems = locate([entry for entry in entries if entry.name not in outside], files)
    return within | outside, problems


def _hash_pixels(path: Path, info: ImageInfo) -> str:
    """Hash the decoded pixels, because identical images may have different files, as in UCM and RSICD."""
    with open_picture(path) as image:
        pixels = image and (image.convert("RGBA") if image.mode == "P" else image).convert("RGB").tobytes()
    pixels = pixels or read_pixels(path, _first_bands(info.bands)).values.tobytes()
    return hashlib.sha256(f"{info.width}:".encode() + pixels).hexdigest()


def _first_bands(count: int) -> Imagery:
    return Imagery(bands=[1, 2, 3] if count > 2 else [1])


def locate(entries: Sequence[Entry], files: Sequence[str]) -> tuple[dict[str, str], list[Problem]]:
    """Return the path of each image that matches exactly one file, and the problems with the others.

    A file matches even if it lies in another folder, or has another suffix or letter case.
    """
    index = _FileIndex(files)
    matches = {entry.name: index.best(entry, entry.name) for entry in entries}
    by_class = not any(paths for _, paths in matches.values())
    if by_class:
        matches = {entry.name: index.best(entry, _uc_merced(entry.name)) for entry in entries}

    pairs = [paths for _, paths in matches.values() if are_pair([path.rpartition("/")[0] for path in paths])]
    if 2 * len(pairs) > len(matches):
        raise SdrsicError(
            f"The captions name two images each, such as {printable(' and '.join(pairs[0]))}. {NO_PAIRS} "
            "If they describe one of the two, move the other folder away."
        )

    claims = defaultdict(list)
    for name, (fit, paths) in matches.items():
        if len(paths) == 1:
            claims[paths[0]].append((fit, name))
    unclear = {name: f"{name} could be {p[0]} or {p[1]}" for name, (_, p) in matches.items() if len(p) > 1}
    owners = {}
    for path, rivals in claims.items():
        (best, owner), *others = sorted(rivals, key=lambda rival: rival[0], reverse=True)
        owners[owner] = path
        for fit, name in others:  # beside the owner of a.png, a.jpg is missing, but A.png is the same image again
            if fit == best or _file(name).casefold() == _file(owner).casefold():
                unclear[name] = f"{name} and {owner} both stand for {path}"

    paths_of = {entry.name: owners[entry.name] for entry in entries if entry.name in owners}
    missing = [name for name in matches if name not in owners and name not in unclear]
    renamed = [f"{name} as {path}" for name, path in paths_of.items() if is_image(name) and _file(name) != _file(path)]
    used = {path for _, paths in matches.values() for path in paths}
    how = "in UC Merced's class folders" if by_class else "under another name"
    return paths_of, [
        *noted("missing_images", missing, "{} [image is|images are] missing.", None if owners else 10),
        *noted("ambiguous_images", list(unclear.values()), "{} image [name is|names are] ambiguous.", None),
        *noted("renamed_images", renamed, f"{{}} [image was|images were] found {how}."),
        *noted("unused_images", [f for f in files if f not in used], "{} image [file is|files are] not used."),
    ]


class _FileIndex:
    """This finds the files that a name in the annotations could stand for."""

    def __init__(self, files: Sequence[str]) -> None:
        self.paths = set(files)
        self.folders = {folder for path in files for folder in _folders(path)}
        self.by_stem: dict[tuple[str, ...], list[str]] = defaultdict(list)  # also after the file's own folder
        self.by_number: dict[str, list[str]] = defaultdict(list)
        self.by_upload: dict[str, list[str]] = defaultdict(list)
        for path in files:
            self.by_upload[UPLOAD.sub("", stem(path)).replace(" ", "_")].append(path)
            for key in {(stem(path),), (*_folders(path)[-1:], stem(path))}:
                self.by_stem[key].append(path)
            if stem(path).isdecimal():
                self.by_number[stem(path).lstrip("0")].append(path)

    def best(self, entry: Entry, name: str) -> tuple[Fit, list[str]]:
        """Return how well the best files fit a name, and those files."""
        for path in (f"{entry.home}/{name}", name):
            if path in self.paths:
                return (2,), [path]
        bare = stem(name)
        keys = [(*_folders(name)[-1:], bare), (bare,), (COCO_2014.sub("", bare),), (stem(unquote(name)),)]
        candidates = next(filter(None, map(self.by_stem.get, keys)), [])
        if not candidates and is_image(name):
            candidates = self.by_upload.get(bare.replace(" ", "_"), [])
        if not candidates and name.isdecimal():  # a spreadsheet turns 007 into 7
            candidates = self.by_number.get(name.lstrip("0"), [])
        fits = {path: fit for path in candidates if (fit := self._fit(entry, name, path))}
        best = max(fits.values(), default=())
        return best, [path for path, fit in fits.items() if fit == best]

    def _fit(self, entry: Entry, name: str, path: str) -> Fit | None:
        depth = 0
        for given, real in zip(_folders(name)[::-1], _folders(path)[::-1], strict=False):
            if given != real:
                if given in self.folders:  # forest/1.jpg is not beach/1.jpg, but images/1.jpg may be imgs/1.jpg
                    return None
                break
            depth += 1
        at_home = bool(entry.home) and path.startswith(f"{entry.home}/")
        in_split = entry.split is not None and split_of_folder(path) == entry.split
        alike = _file(name) == _file(path), _file(name).casefold() == _file(path).casefold(), stem(name) == stem(path)
        return 1, depth, at_home, *alike, in_split


def _uc_merced(name: str) -> str:
    """Return UC Merced's path for a name of UCM-Captions, whose 101.tif is airplane/airplane00.tif."""
    if not re.fullmatch(r"[1-9][0-9]{0,3}", number := stem(name)) or int(number) > 100 * len(UC_MERCED):
        return name
    scene, place = divmod(int(number) - 1, 100)
    return f"{UC_MERCED[scene]}/{UC_MERCED[scene]}{place:02}.tif"


def _file(path: str) -> str:
    return unicodedata.normalize("NFC", path.rpartition("/")[2])


def _folders(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().split("/")[:-1]
