"""Finding a folder's annotations among its files, and reading them as one."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os.path import realpath
from pathlib import Path
from tempfile import TemporaryDirectory

from sdrsic.data.captions import embedded
from sdrsic.data.captions.entries import (
    AnnotationFile,
    Entry,
    Problem,
    ReadOptions,
    clean,
    is_image,
    not_utf8,
    require_limits,
    stem,
)
from sdrsic.data.captions.layouts import (
    FURTHER_LAYOUTS,
    LAYOUTS,
    Layouts,
    orphan_sidecars,
    pair_sidecars,
    read_sidecars,
)
from sdrsic.data.captions.tables import PLAINLY_CAPTIONS, key
from sdrsic.data.splits import SPLIT_LIST, split_of_file, split_of_folder, with_listed_splits
from sdrsic.imagery.images import walk
from sdrsic.results.files import printable, require_path
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.progress import say

EXPECTED = (
    "Expected a table (CSV, TSV, xlsx, JSON Lines or Parquet) with columns such as `image` and `caption`, a .txt "
    "or .json for each image, an export of Label Studio or CVAT, WebDataset shards, or the "
    "captions of a published dataset."
)
SIDECARS = "*.txt"
# COCO's other annotations, which would take gigabytes to parse; and the lock of a workbook that is open.
NOT_CAPTIONS = re.compile(r"(instances|person_keypoints|stuff|panoptic)_(train|val)\d{4}\.json|~\$.*")
SHARD = re.compile(r"-\d+-of-\d+.*(?=\.)|[-_]\d{4,}(?=\.parquet)|\d+(?=\.(parquet|tar))")


@dataclass
class Contents:
    """This holds what was read from one file."""

    layout: str
    entries: list[Entry]
    problems: list[Problem]
    columns: list[str]


@dataclass
class Annotations:
    """This holds what was read from all of a dataset's files."""

    folder: Path
    files: list[str]
    columns: list[str]
    entries: list[Entry]
    problems: list[Problem]


def read_annotations(path: Path, options: ReadOptions | None = None) -> list[Entry]:
    return load_annotations(path, options or ReadOptions()).entries


def load_annotations(path: Path, options: ReadOptions, but: Collection[Path] = ()) -> Annotations:
    """Read the annotations in a file or under a folder. The files in ``but`` are passed over."""
    folder, found = find_annotations(path, options, but)
    entries = _merge(folder, found, options)
    problems = [problem for content in found.values() for problem in content.problems]
    if options.split != "new" and not any(entry.split for entry in entries):
        beside = (folder / next(iter(found))).parent.iterdir()
        lists = sorted(file for file in beside if SPLIT_LIST.fullmatch(file.name) and file.name not in found)
        if lists:
            entries, unlisted = with_listed_splits(entries, lists, options)
            problems += unlisted
    entries, dropped = clean(entries)
    if not entries:
        raise SdrsicError(f"{path}: every caption in {printable(some(list(found)))} is empty. Fill them in.")
    return Annotations(folder, list(found), next(iter(found.values())).columns, entries, problems + dropped)


def find_annotations(path: Path, options: ReadOptions, but: Collection[Path] = ()) -> tuple[Path, dict[str, Contents]]:
    """Return the dataset's folder, and the contents of each file in it that holds annotations."""
    require_path(path)
    folder, hints = path if path.is_dir() else path.parent, dict[str, str]()
    files = list(walk(folder, ("",))) if path.is_dir() else [path.name]
    images = list(filter(is_image, files))
    names = _chosen(folder, [name for name in files if not is_image(name)], options) if path.is_dir() else files
    paired = pair_sidecars([name for name in names if name.lower().endswith(".txt")], images)

    stems, skipped = set(map(stem, images)), set(map(realpath, but))
    # img2dataset lists each shard's samples again, in a table of the shard's name.
    indexes = {name[:-4] + embedded.PARQUET for name in names if name.endswith(embedded.TAR) and not images}

    def read(layouts: Layouts) -> dict[str, Contents]:
        found = {}
        for name in (name for name in names if name not in paired):
            file, asked = AnnotationFile(folder / name, options), path.is_file() or name in options.annotations
            other = NOT_CAPTIONS.fullmatch(file.path.name) or (but and realpath(file.path) in skipped)
            if asked or not (other or name in indexes):
                if content := _read(file, name, asked, LAYOUTS | FURTHER_LAYOUTS if asked else layouts):
                    found[name] = content
                elif asked and path.is_dir():
                    raise SdrsicError(f"{file.hint or f'{file} is not annotations.'} {EXPECTED}")
                elif file.hint:
                    hints.setdefault(name, file.hint)
        return found

    found = read(LAYOUTS)
    if paired and (not found or 2 * len(paired) > len(images)):
        rest = [n for n in names if n.lower().endswith(".txt") and n not in found and not SPLIT_LIST.search(n)]
        entries, problems = read_sidecars(folder, orphan_sidecars(rest, paired) | paired, options)
        if any(any(map(str.isalpha, text)) for entry in entries for text in entry.captions):  # not YOLO's boxes
            require_limits(entries, str(folder))
            found[SIDECARS] = Contents("sidecars", entries, problems, [])
    if path.is_dir() and not any(_about_images(content, stems) for content in found.values()):
        further = read(FURTHER_LAYOUTS)
        found = {name: one for name, one in further.items() if not images or _about_images(one, stems)} or found

    if not found:
        raise SdrsicError(f"{path} holds no annotations. {' '.join([*hints.values()][:3]) or EXPECTED}")
    if len(found) > 1 and not options.annotations:
        found = _likely(found, stems)
    if len(found) > 1 and not options.annotations and not _are_parts(found):
        raise SdrsicError(
            f"{path} holds several annotation files: {printable(some(list(found), 8))}. "
            "Choose with --annotations, once for each that you want."
        )
    return folder, found


def _chosen(folder: Path, names: list[str], options: ReadOptions) -> list[str]:
    """Return the files that match --annotations, or all of them if it was not given."""
    chosen = set()
    for pattern in (pattern.replace("\\", "/").removeprefix("./") for pattern in options.annotations):
        if not (matches := [name for name in names if name == pattern or fnmatchcase(name, pattern)]):
            raise SdrsicError(f"{folder} has no file {pattern!r}. Give --annotations a path within that folder.")
        chosen.update(matches)
    return [name for name in names if name in chosen or not options.annotations]


def _read(file: AnnotationFile, name: str, asked: bool, layouts: Layouts) -> Contents | None:
    """Read a file in the first layout that fits. If the user ``asked`` for it, its suffix does not matter."""
    suffix = file.path.suffix.lower()
    known = any(suffix in suffixes for suffixes, _ in layouts.values())
    if known or asked:
        require_path(file.path)
    if asked and not known:
        suffix = ".json" if file.head.lstrip().startswith(("{", "[")) else ".csv"
    for layout, (suffixes, read) in layouts.items():
        if suffix in suffixes and (entries := read(file)) is not None:
            if not entries:
                file.hint = f"{file} has a header and no rows."
                return None
            require_limits(entries, str(file))
            return Contents(layout, entries, not_utf8({name: file.encoding}) + file.problems, file.columns)
    return None


def _likely(found: dict[str, Contents], stems: set[str]) -> dict[str, Contents]:
    """Leave out the files that are probably not the captions, such as a table of classes or of titles.

    Karpathy's file repeats the captions of Flickr's or COCO's and adds a split, so it is preferred to them.
    """
    if any(content.layout == "karpathy" for content in found.values()):
        found = {name: content for name, content in found.items() if content.layout not in ("flickr", "coco")}
    found = {name: content for name, content in found.items() if _about_images(content, stems)} or found
    plain = {
        name: content
        for name, content in found.items()
        if not content.columns or content.layout == "one_record" or PLAINLY_CAPTIONS.fullmatch(key(content.columns[1]))
    }
    return found if _are_parts(found) else plain or found


def _about_images(content: Contents, stems: set[str]) -> bool:
    """Tell whether a file has any row that names an image."""
    return not content.columns or any(
        is_image(entry.name) or entry.name.isdecimal() or stem(entry.name) in stems for entry in content.entries
    )


def _is_of_one_image(name: str, content: Contents) -> bool:
    named_after = all(stem(entry.name) == stem(name.rpartition(".")[0]) for entry in content.entries)
    return content.layout == "one_record" or (content.layout == "records" and named_after)


def _are_parts(found: dict[str, Contents]) -> bool:
    """Tell whether the files make one dataset, as shards do, or one file for each split, image or folder."""
    if all(_is_of_one_image(name, content) for name, content in found.items()):
        return True
    wholes = {SHARD.sub("", name) for name in found}
    splits = {split_of_file(name) for name in wholes}
    per_split = None not in splits and len(splits) == len(wholes)
    per_folder = len({name.rpartition("/")[2] for name in wholes}) == 1
    if len({content.layout for content in found.values()}) > 1:
        return False
    if per_split or not per_folder:
        return per_split
    # A backup in another folder has the same name too, and mostly the same content.
    rows = [(entry.name, *entry.captions) for content in found.values() for entry in content.entries]
    return len(wholes) == 1 or len(set(rows)) > 0.9 * len(rows)


def _merge(folder: Path, found: dict[str, Contents], options: ReadOptions) -> list[Entry]:
    """Join the files into one entry for each image. A lone train.csv gives no split, since it is all the data."""
    splits = {  # train_station_1.json is named after its image
        name: (split_of_folder if _is_of_one_image(name, content) else split_of_file)(name)
        for name, content in found.items()
    }
    named = options.split != "new" and len(set(splits.values()) - {None}) > 1
    homes = {(entry.name, name.rpartition("/")[0]) for name, content in found.items() for entry in content.entries}
    clash = len({name for name, _ in homes}) < len(homes)  # as of train/0.jpg and test/0.jpg

    merged: dict[str, tuple[str, Entry]] = {}
    for name, content in found.items():
        home = name.rpartition("/")[0]
        for entry in content.entries:
            image = f"{home}/{entry.name}" if clash and home else entry.name
            entry = replace(entry, name=image, split=entry.split or (splits[name] if named else None), home=home)
            if image in merged:
                other, before = merged[image]
                if other == name:
                    raise SdrsicError(f"{folder / name} lists {image} twice. Put all its captions in one entry.")
                if SHARD.sub("", other) != SHARD.sub("", name):
                    raise SdrsicError(f"{folder}: both {other} and {name} list {image}. Keep it in one of them.")
                entry = replace(before, captions=before.captions + entry.captions, tags=before.tags + entry.tags)
            merged[image] = name, entry
    return [entry for _, entry in merged.values()]


@contextmanager
def unpacked(path: Path, options: ReadOptions, scratch: Path | None = None) -> Iterator[Path]:
    """Yield ``path``; or, if its annotations embed their images, a temporary folder under ``scratch`` with both."""
    tables = list(walk(path, embedded.SUFFIXES)) if path.is_dir() else path.suffix.lower() in embedded.SUFFIXES
    folder, found = find_annotations(path, options) if tables else (path, {})
    files = {name: AnnotationFile(folder / name, options) for name in found if name.lower().endswith(embedded.SUFFIXES)}
    if not any(map(embedded.has_images, files.values())):
        yield path
        return

    say(f"Unpacking the images that are embedded in {path}")
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch, prefix=".unpacking-") as temporary:
        out, written = Path(temporary, "dataset"), dict[str, str]()
        for name, file in files.items():
            embedded.unpack(file, out / name, out / embedded.IMAGES, written)
        try:
            yield out
        except SdrsicError as error:
            raise SdrsicError(str(error).replace(str(out), str(folder))) from None
