"""From the paths that a user gives to the sources of imagery that they stand for."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from sdrsic.imagery import archives, stac
from sdrsic.imagery.images import SUFFIXES
from sdrsic.imagery.products import JOINED, join_bands, pictures_among
from sdrsic.imagery.sources import Source, driver_of, is_url, public_name, raw_driver, split_part, unreadable
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say, wording

PICTURES = (*SUFFIXES, ".ntf", ".nitf")
MAYBE_RASTERS = (".img", ".bil", ".bip", ".bsq", ".dat", ".gpkg", ".mbtiles")  # which other things are called too
UNREAD = (".ecw", ".sid", ".nc", ".hdf", ".h5", ".heic", ".avif", ".dng", ".gif", ".kmz", ".pix", ".img", ".7z", ".rar")
SIDECARS = (".aux.xml", ".aux", ".ovr", ".msk", ".rrd", ".prj", ".hdr", ".wld", ".tfw", ".jgw", ".pgw", ".j2w")
# Network drives, operating systems and OpenDroneMap keep thumbnails, deleted files and scratch images in these.
SYSTEM_FOLDERS = (
    *(".", "__macosx", "@eadir", "@__thumb", "@recycle", "@recently-snapshot", "#recycle", "#snapshot", "$recycle.bin"),
    *("system volume information", "opensfm", "odm_texturing", "odm_report"),
)

SYSTEM = wording("thumbnails, hidden and system files")
NOT_IMAGES = wording("files that are not images")
OTHER_FORMAT = wording("files in a format that must be converted first")
REPEATED = wording("files and folders that were found twice")
UNPACKED = wording("archived files that are also unpacked")


class Found(NamedTuple):
    sources: list[Source]
    left_out: Counter[str]  # how many files were left out, for each reason
    errors: list[str]

    def say_left_out(self) -> None:
        if self.left_out:
            say(f"Left out: {_listed(self.left_out)}. An image is always read if you give its own path.")


def find_imagery(paths: Iterable[str | os.PathLike[str]], skip: Iterable[str | os.PathLike[str]] = ()) -> Found:
    """Find the imagery at these paths and URLs. Inside a folder, the files and folders in ``skip`` are passed over."""
    found, skipped = Found([], Counter(), []), {Path(path).resolve() for path in skip}
    seen: set[str | Path] = set()
    for given in [os.fspath(path) for path in paths]:
        try:
            for source in _sources_at(given, skipped, found):
                if isinstance(source, SdrsicError):
                    found.errors.append(str(source))
                elif (key := source.name if is_url(source.name) else Path(source.name).absolute()) in seen:
                    found.left_out[REPEATED] += 1
                else:
                    seen.add(key)
                    found.sources.append(source)
        except SdrsicError as error:
            found.errors.append(str(error))
        except OSError as error:
            found.errors.append(str(unreadable(given, error)))
    return found


def source_of(name: str | os.PathLike[str]) -> Source:
    """Return the source that has this name, which may be that of joined bands or of a STAC item."""
    file, part = split_part(name := os.fspath(name))
    if part.rpartition("#")[2] == JOINED and not is_url(file):
        first = name.removesuffix(f"#{JOINED}")
        if archives.is_archive(file):
            siblings = [f"{file}#{member}" for member in archives.members(file)]
        else:
            siblings = sorted(map(str, Path(file).parent.iterdir()))
            first = str(Path(first))
        for source in join_bands(siblings, first):
            return Source(name, source.bands)
        raise SdrsicError(f"{first} no longer has the other bands beside it. Put them back.")
    return stac.item_named(file, part) if part and stac.is_stac(file) else Source(name)


def _sources_at(given: str, skipped: set[Path], found: Found) -> Iterable[Source | SdrsicError]:
    file, part = split_part(given)
    if not (is_url(given) or Path(file).exists()):
        raise SdrsicError(
            f"{public_name(given)} does not exist. Give an image file, a folder of images, or an http(s) URL."
        )
    if is_url(given) and archives.is_archive(urlsplit(public_name(file)).path):
        raise SdrsicError(f"{public_name(given)} is an archive. Download it, and give the file.")
    if part:
        return [source_of(given)]
    if stac.is_stac(given):
        return stac.sources_in(given)
    if is_url(given):
        return [Source(given)]

    path, here = Path(given), Found([], Counter(), found.errors)
    if path.is_dir():
        addresses = [address for file in _walk(path, skipped, here) for address in _images_in(file, here)]
    elif archives.is_archive(given):
        addresses = list(_archived(str(path), here.left_out))
    elif path.is_file() and driver_of(path) == "GPKG":
        addresses = _layers(str(path))
    else:
        return [Source(str(path))]
    sources = pictures_among(addresses, f"{path}", here.left_out)
    found.left_out.update(here.left_out)
    if not sources:
        only = f", only {_listed(here.left_out)}" if here.left_out else ""
        raise SdrsicError(f"{path} holds no image{only}. Give a folder with {', '.join(SUFFIXES)} files.")
    return sources


def _walk(top: Path, skipped: set[Path], found: Found) -> Iterator[str]:
    """Yield the files below a folder, in order. A link to a folder is followed unless it leads to files seen anyway."""

    def failed(error: OSError) -> None:
        found.errors.append(wording(f"{error.filename} cannot be read ({error.strerror}). Check its permissions."))

    real_top, seen = top.resolve(), set[Path]()
    for root, folders, files in os.walk(top, onerror=failed, followlinks=True):
        real_root, entered = Path(root).resolve(), []
        for name in sorted(folders):
            folder = Path(root, name)
            if (real := Path(os.path.realpath(folder))) in skipped:
                continue
            leads_back = folder.is_symlink() and (real.is_relative_to(real_top) or real_top.is_relative_to(real))
            if _is_system(name):
                found.left_out[SYSTEM] += 1
            elif leads_back or real in seen:
                found.left_out[REPEATED] += 1
            else:
                seen.add(real)
                entered.append(name)
        folders[:] = entered
        yield from (str(Path(root, name)) for name in sorted(files) if real_root / name not in skipped)


def _images_in(file: str, found: Found) -> list[str]:
    """Return the images that one file of a folder holds, and count it if it holds none."""
    name = Path(file).name.lower()
    if name.startswith("."):
        found.left_out[SYSTEM] += 1
        return []
    if name.endswith(PICTURES):
        return [file]
    try:
        if archives.is_archive(name) and Path(file).is_file():
            return list(_archived(file, found.left_out, Path(file).parent))
        if name.endswith(MAYBE_RASTERS) and Path(file).is_file():
            driver = driver_of(file) or raw_driver(file)
            if images := _layers(file) if driver == "GPKG" else [file] * bool(driver):
                return images
    except SdrsicError as error:
        found.errors.append(str(error))
        return []
    _count_other(name, found.left_out)
    return []


def _archived(archive: str, left_out: Counter[str], beside: Path | None = None) -> Iterator[str]:
    """Yield the images in an archive, except those that are unpacked in the folder ``beside`` it."""
    unpacked = [beside, beside / Path(archive).stem.removesuffix(".tar")] if beside else []
    for member in archives.members(archive):
        if any(map(_is_system, member.split("/"))):
            left_out[SYSTEM] += 1
        elif not member.lower().endswith((*PICTURES, ".img")):
            _count_other(member.lower(), left_out)
        elif any(os.path.isfile(folder / member) for folder in unpacked):  # noqa: PTH113
            left_out[UNPACKED] += 1
        else:
            yield f"{archive}#{member}"


def _layers(package: str) -> list[str]:
    """Return the names of a GeoPackage's raster layers. An only one goes by the file's name."""
    query = "SELECT table_name FROM gpkg_contents WHERE data_type IN ('tiles', '2d-gridded-coverage') ORDER BY 1"
    try:
        with closing(sqlite3.connect(f"{Path(package).absolute().as_uri()}?mode=ro", uri=True)) as database:
            tables = [table for (table,) in database.execute(query)]
    except sqlite3.Error as error:
        raise unreadable(package, error) from None
    return [package] if len(tables) == 1 else [f"{package}#{table}" for table in tables]


def _is_system(name: str) -> bool:
    return name.lower().startswith(SYSTEM_FOLDERS)


def _count_other(name: str, left_out: Counter[str]) -> None:
    if not name.endswith(SIDECARS):  # which are read along with their image
        left_out[OTHER_FORMAT if name.endswith(UNREAD) else NOT_IMAGES] += 1


def _listed(left_out: Counter[str]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in left_out.most_common())
