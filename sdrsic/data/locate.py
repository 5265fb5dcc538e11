"""The file of each annotated image, wherever it lies under the folder and however its name is spelt there."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from sdrsic.data.source import Entry, Problem, is_image, noted, stem
from sdrsic.data.splits import split_of_folder

COCO_2014 = re.compile(r"coco_(?:train|val)2014_(?=\d{12}$)")  # the 2017 release drops this prefix
UC_MERCED = (
    *("agricultural", "airplane", "baseballdiamond", "beach", "buildings", "chaparral", "denseresidential", "forest"),
    *("freeway", "golfcourse", "harbor", "intersection", "mediumresidential", "mobilehomepark", "overpass"),
    *("parkinglot", "river", "runway", "sparseresidential", "storagetanks", "tenniscourt"),
)

Fit = tuple[int, ...]  # how well a file fits a name; more is better


def locate(entries: Sequence[Entry], files: Sequence[str]) -> tuple[dict[str, str], list[Problem]]:
    """Each image's path, for those that have exactly one."""
    index = _Index(files)
    matches = {entry.name: index.best(entry, entry.name) for entry in entries}
    by_class = not any(paths for _, paths in matches.values())
    if by_class:
        matches = {entry.name: index.best(entry, _uc_merced(entry.name)) for entry in entries}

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


class _Index:
    def __init__(self, files: Sequence[str]) -> None:
        self.paths = set(files)
        self.folders = {folder for path in files for folder in _folders(path)}
        self.by_stem: dict[tuple[str, ...], list[str]] = defaultdict(list)  # also after the file's own folder
        self.by_number: dict[str, list[str]] = defaultdict(list)
        for path in files:
            for key in {(stem(path),), (*_folders(path)[-1:], stem(path))}:
                self.by_stem[key].append(path)
            if stem(path).isdecimal():
                self.by_number[stem(path).lstrip("0")].append(path)

    def best(self, entry: Entry, name: str) -> tuple[Fit, list[str]]:
        for path in (f"{entry.home}/{name}", name):
            if path in self.paths:
                return (2,), [path]
        bare = stem(name)
        keys = [(*_folders(name)[-1:], bare), (bare,), (COCO_2014.sub("", bare),)]
        candidates = next(filter(None, map(self.by_stem.get, keys)), [])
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
    """UCM-Captions numbers the images through the classes, a hundred each: 101.tif is airplane/airplane00.tif."""
    if not re.fullmatch(r"[1-9][0-9]{0,3}", number := stem(name)) or int(number) > 100 * len(UC_MERCED):
        return name
    scene, place = divmod(int(number) - 1, 100)
    return f"{UC_MERCED[scene]}/{UC_MERCED[scene]}{place:02}.tif"


def _file(path: str) -> str:
    return unicodedata.normalize("NFC", path.rpartition("/")[2])


def _folders(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().split("/")[:-1]
