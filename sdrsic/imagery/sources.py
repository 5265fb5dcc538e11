"""A source of imagery: its name, its format, and the other files that GDAL would read with it.

A name is a path or a URL. After a `#` it may name a part: a file in an archive, a layer of a GeoPackage, an item of a
STAC document, or `bands` for the scene that is joined from this file and its sibling bands.

GDAL opens whatever a file names, with any driver, and some drivers reach the network. So each name is checked here
first: it must be a local file, in a format that is known by its first bytes.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from sdrsic.imagery.archives import checksums, is_archive
from sdrsic.imagery.urls import remote_version, without_secrets
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import remembered_sha256, sha256
from sdrsic.runtime.progress import wording

TRUST = "SDRSIC_TRUST_SOURCES"  # set to 1, it lets a file name any source that GDAL can open

DRIVERS = {  # GDAL's, by a file's first bytes
    "VRT": rb"[^\0]*<VRTDataset",  # GDAL tries this one first
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM",
    "GIF": rb"GIF8[79]a",
    "HFA": rb"EHFA_HEADER_TAG",
    "NITF": rb"NITF0|NSIF0",
    "GPKG": rb"SQLite format 3\0.{52}GP(KG|1[01])",
    "MBTiles": rb"SQLite format 3\0",
}
HEADER = 1024  # the bytes that GDAL tells a format by
MARKUP = re.compile(rb"[^\0]*<\w{6}")  # by which GDAL would take a picture for the description of a web service

MASKS, OVERVIEWS, TAGS = (".msk", ".MSK"), (".ovr", ".OVR"), ".aux.xml"  # each follows a file's whole name
SHAPING_TAGS = re.compile(rb"NODATA|<(Description|ColorInterp|ColorTable|Offset|Scale)>", re.IGNORECASE)
PLACING_TAGS = re.compile(rb"<(?:GeoTransform|SRS)\b.*?</", re.DOTALL)  # a viewer adds others, which change nothing
WEB_TILE = re.compile(r"(.*)[/\\]([1-9]\d?)[/\\](0|[1-9]\d*)[/\\](0|[1-9]\d*)(@2x)?\.(png|jpe?g|webp)", re.IGNORECASE)
ZOOMS = range(6, 25)  # of web tiles. Folders with lower numbers are more likely to count something else.
WORLD = re.compile(rb"\s*([-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?[ \t]*([\r\n]\s*|\Z)){6}")

SOURCES = ("sourcefilename", "sourcedataset")  # the parts of a VRT that name a file
NOT_A_PATH = re.compile(r"^[/\\](vsi|[/\\])|..:|<")  # a virtual file system, a share, a URL, a driver's prefix, or XML
# Other parts, and kinds of VRT, that can name files.
UNCHECKED = {"openoptions", "rpctransformer", "geoloctransformer", "verticalshiftgrids", "destinationdataset", "step"}


class Band(NamedTuple):
    """One band of a joined scene, with what its file's name or its STAC item says about it."""

    address: str
    number: int  # counted from 1
    name: str = ""
    nodata: float | None = None
    scale: float | None = None
    offset: float | None = None


@dataclass(frozen=True, repr=False)
class Source:
    """One image or scene. Only ``address`` and ``bands`` may hold a password or signature, so store only ``name``."""

    address: str
    bands: tuple[Band, ...] = ()  # empty unless it is joined from several files, or described by a STAC item
    date: str | None = None  # by its STAC item
    crs: str | None = None  # by its STAC item, for files that have none
    transform: tuple[float, ...] | None = None

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    @property
    def name(self) -> str:
        return public_name(self.address)

    @property
    def stem(self) -> str:
        """The name of its file, without folders or suffix."""
        file, part = split_part(self.name)
        path = part if is_archive(file) else unquote(urlsplit(file).path) if is_url(file) else Path(file).name
        return PurePosixPath(path).stem

    def stamp(self) -> str:
        """Return a short text that differs whenever the content might. It reads no pixels."""
        return self._hash(_stamp)

    def content(self) -> str:
        """Return a short hash of its files and georeferencing, which stays the same when they are moved or copied."""
        return self._hash(_content)

    def _hash(self, of_file: Callable[[str], object]) -> str:
        addresses = dict.fromkeys(band.address for band in self.bands) or [self.address]
        try:
            files = [remote_version(address) if is_url(address) else of_file(address) for address in addresses]
        except OSError as error:
            raise unreadable(self.name, error) from None
        facts = files, [band[1:] for band in self.bands], self.crs, self.transform, web_tile(self.name)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _stamp(address: str) -> object:
    path = Path(split_part(address)[0])
    require_file(path)
    files = [path, *_placing_files(path), *beside(path, TAGS, "-wal")]
    with suppress(SdrsicError):  # which is reported when the file is opened
        files += files_of(path)
    return [(one.st_size, one.st_mtime_ns, one.st_ctime_ns, one.st_ino) for one in map(Path.stat, files)]


def _content(address: str) -> object:
    file, part = split_part(address)
    require_file(path := Path(file))
    if is_archive(file):
        return checksums(file, part)
    tags = [found for sidecar in beside(path, TAGS) for found in PLACING_TAGS.findall(sidecar.read_bytes())]
    unmerged = [log for log in beside(path, "-wal") if log.stat().st_size]  # a GeoPackage's latest changes
    return list(map(remembered_sha256, [path, *files_of(path), *_placing_files(path), *unmerged])), tags, part


def _placing_files(path: Path) -> list[Path]:
    return [*world_files(path), *filter(None, [projection_file(path)]), *_headers(path)]


def public_name(address: str | os.PathLike[str]) -> str:
    """Return a path as it is, and a URL without its password and signature."""
    text = os.fspath(address)
    return without_secrets(text) if "://" in text else text


def split_part(name: str) -> tuple[str, str]:
    """Split a name into its file or URL and the part after `#`. A file's own name may hold a `#` too."""
    if is_url(name):
        return name.partition("#")[::2]
    for mark in re.finditer("#", name):
        if os.path.isfile(name[: mark.start()]) and not os.path.isfile(name):  # noqa: PTH113
            return name[: mark.start()], name[mark.end() :]
    return name, ""


def is_local(name: str | os.PathLike[str]) -> bool:
    """Tell whether a name stands for one whole file on this machine."""
    return not (is_url(name) or split_part(os.fspath(name))[1])


def web_tile(name: str) -> tuple[int, int, int] | None:
    """Return the zoom, column and row of a web map's tile, whose path ends like 18/45875/102857.png."""
    path = urlsplit(name).path if is_url(name) else str(Path(name).absolute()).replace("#", "/")
    if not (found := WEB_TILE.fullmatch(path)):
        return None
    zoom, column, row = map(int, found.group(2, 3, 4))
    if zoom not in ZOOMS or max(column, row) >= 2**zoom:
        return None
    from_south = not is_url(name) and beside(Path(found[1], "tilemapresource"), ".xml")  # as gdal2tiles writes them
    return zoom, column, 2**zoom - 1 - row if from_south else row


def is_url(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().startswith(("http://", "https://"))


def is_trusting() -> bool:
    return os.environ.get(TRUST) == "1"


def require_file(path: str | os.PathLike[str]) -> int:
    """Return the size of a plain, local file."""
    if not Path(path).is_file():
        raise SdrsicError(f"{path} is not a file." if Path(path).exists() else f"{public_name(path)} does not exist.")
    return Path(path).stat().st_size


def driver_of(path: str | os.PathLike[str]) -> str | None:
    start = _start(path)
    return next((driver for driver, magic in DRIVERS.items() if re.match(magic, start, re.DOTALL)), None)


def raw_driver(path: str | os.PathLike[str]) -> str | None:
    """Return the driver for a file of bare values, which a header beside it describes."""
    return next(("ENVI" if _start(file).startswith(b"ENVI") else "EHdr" for file in _headers(Path(path))), None)


def _headers(path: Path) -> list[Path]:
    return [*beside(path.with_suffix(""), ".hdr", ".HDR"), *beside(path, ".hdr", ".HDR")]


def could_name_others(path: Path) -> bool:
    """Tell whether GDAL, left to choose a driver, might read the file as something whose sources are not checked."""
    driver = driver_of(path)
    return driver in (None, "GPKG", "MBTiles", "NITF") or (driver != "VRT" and bool(MARKUP.match(_start(path))))


def _start(path: str | os.PathLike[str]) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(HEADER)
    except OSError as error:
        raise unreadable(str(path), error) from None


def beside(path: Path, *endings: str) -> list[Path]:
    """Return the existing files whose names are this path plus one of the endings."""
    return [Path(name) for ending in endings if os.path.isfile(name := f"{path}{ending}")]  # noqa: PTH113


def projection_file(path: Path) -> Path | None:
    return next(iter(beside(path.with_suffix(""), ".prj", ".PRJ")), None)


def world_files(path: Path) -> list[Path]:
    endings = [f"{path.suffix[:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld"] if path.suffix else []
    return beside(path.with_suffix(""), *map(str.lower, endings), *map(str.upper, endings))


def check_world_file(path: Path) -> None:
    """Refuse a malformed world file. GDAL would read as much of each line as looks like a number, and misplace it."""
    for file in world_files(path)[:1]:
        if not WORLD.fullmatch(_start(file)):
            raise SdrsicError(f"{file} should say where {path} lies, in six lines of one plain number each. Mend it.")


def rasters_of(path: Path) -> list[Path]:
    """Check and return the rasters that GDAL may open to read this one, which comes last."""
    found: dict[Path, None] = {}

    def visit(file: Path, within: tuple[Path, ...]) -> None:
        if file in found or file.resolve() in within:  # GDAL refuses a VRT that is among its own sources
            return
        driver = driver_of(file)
        if within and could_name_others(file):
            distrust(str(path), wording(f"needs {file}, which is damaged or in a format that could name other sources"))
        for tags in beside(file, TAGS):
            _parse(tags)  # GDAL would pass over a damaged one, and its nodata with it
        imagine = [*beside(file, ".aux", ".AUX"), *beside(file.with_suffix(""), ".aux", ".AUX")]
        others = beside(file, *MASKS, *OVERVIEWS) + [aux for aux in imagine if driver_of(aux) == "HFA"]
        for other in [*others, *(_sources(file) if driver == "VRT" else ())]:
            visit(other, (*within, file.resolve()))
        found[file] = None

    visit(path, ())
    return list(found)


def _sources(vrt: Path) -> Iterator[Path]:
    """Yield the files that a VRT names. Like GDAL, it ignores case and treats attributes as elements."""
    for element in _parse(vrt).iter():
        for tag, value in [(element.tag, element.text or ""), *element.attrib.items()]:
            part, text = tag.rpartition("}")[2].lower(), value.lstrip()
            if part == "pixelfunctionlanguage" and text.lower().startswith("python"):
                raise SdrsicError(f"{vrt} holds Python code, which is never run. Convert it with `gdal_translate`.")
            if part in UNCHECKED:
                distrust(str(vrt), wording(f"has <{tag}>, which could name other sources"))
            elif (part in SOURCES and NOT_A_PATH.search(text)) or (part.endswith("srs") and is_url(text)):
                distrust(str(vrt), wording(f"names {without_secrets(text)!r:.200}, which is not a local file"))
            elif part in SOURCES:
                # Wherever GDAL may look, however the VRT spells `relativeToVRT`.
                places = dict.fromkeys(folder / text for folder in (vrt.parent, vrt.resolve().parent, Path()))
                if not (files := list(filter(Path.is_file, places))):
                    raise SdrsicError(f"{vrt} needs {text!r:.200}, which does not exist. Put it back.")
                yield from files


def _parse(path: Path) -> ElementTree.Element:
    """Parse an XML file that GDAL will read too."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        if "<!DOCTYPE" in text:  # GDAL does not expand entities, so it would read other names than these
            raise ElementTree.ParseError("it has a DOCTYPE")
        return ElementTree.fromstring(text)
    except (OSError, ElementTree.ParseError) as error:
        raise unreadable(str(path), error) from None


def files_of(path: Path) -> list[Path]:
    """Return the other files that a raster's pixels depend on, which excludes overviews and georeferencing."""
    rasters = [file for file in rasters_of(path) if file.suffix.lower() not in (".ovr", ".aux")]
    tags = [tags for file in rasters for tags in beside(file, TAGS) if SHAPING_TAGS.search(tags.read_bytes())]
    return [file for file in dict.fromkeys(map(Path.resolve, rasters + tags)) if file != path.resolve()]


def content_hash(path: Path) -> str:
    """Return the file's SHA-256, or one hash of all the files if its pixels depend on others too."""
    own, others = sha256(path), files_of(path)
    return hashlib.sha256("".join([own, *map(sha256, others)]).encode()).hexdigest() if others else own


def distrust(name: str, reason: str) -> None:
    if not is_trusting():
        raise SdrsicError(f"{name} {reason}. If you trust it, set {TRUST}=1.")


def damaged(name: str) -> SdrsicError:
    return SdrsicError(f"{name} is damaged or not an image. Save it as TIFF, PNG, JPEG or WebP.")


def unreadable(name: str, error: BaseException | str) -> SdrsicError:
    fix = "Check the address, and that its server sends ranges" if is_url(name) else "Replace it with a sound copy"
    return SdrsicError(f"{public_name(name)} cannot be read ({without_secrets(str(error)).rstrip('.')}). {fix}.")
