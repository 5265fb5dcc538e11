"""What a file is, and which other files GDAL would read with it: those beside it, and the sources of a VRT.

GDAL opens whatever a file names, with any driver, and some drivers reach the network. So each name is checked here
first: it must be a local file, in a format that is known by its first bytes.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256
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
}
HEADER = 1024  # the bytes that GDAL tells a format by
MARKUP = re.compile(rb"[^\0]*<\w{6}")  # by which GDAL would take a picture for the description of a web service

MASKS, OVERVIEWS, TAGS = (".msk", ".MSK"), (".ovr", ".OVR"), ".aux.xml"  # each follows a file's whole name
SHAPING_TAGS = re.compile(rb"NODATA|<(Description|ColorInterp|ColorTable|Offset|Scale)>", re.IGNORECASE)
WORLD = re.compile(rb"\s*([-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?[ \t]*([\r\n]\s*|\Z)){6}")

SOURCES = ("sourcefilename", "sourcedataset")  # the parts of a VRT that name a file
NOT_A_PATH = re.compile(r"^[/\\](vsi|[/\\])|..:|<")  # a virtual file system, a share, a URL, a driver's prefix, or XML
# Other parts, and kinds of VRT, that can name files.
UNCHECKED = {"openoptions", "rpctransformer", "geoloctransformer", "verticalshiftgrids", "destinationdataset", "step"}


def is_url(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().startswith(("http://", "https://"))


def is_trusting() -> bool:
    return os.environ.get(TRUST) == "1"


def require_file(path: str | os.PathLike[str]) -> int:
    """The size of a plain, local file."""
    if not Path(path).is_file():
        raise SdrsicError(f"{path} is not a file." if Path(path).exists() else f"{path} does not exist.")
    return Path(path).stat().st_size


def driver_of(path: str | os.PathLike[str]) -> str | None:
    start = _start(path)
    return next((driver for driver, magic in DRIVERS.items() if re.match(magic, start, re.DOTALL)), None)


def _start(path: str | os.PathLike[str]) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(HEADER)
    except OSError as error:
        raise unreadable(str(path), error) from None


def beside(path: Path, *endings: str) -> list[Path]:
    """Those of the files with its whole name and one of these endings that exist. A name may be too long to."""
    return [Path(name) for ending in endings if os.path.isfile(name := f"{path}{ending}")]  # noqa: PTH113


def projection_file(path: Path) -> Path | None:
    return next(iter(beside(path.with_suffix(""), ".prj", ".PRJ")), None)


def check_world_file(path: Path) -> None:
    """GDAL would read as much of each line as looks like a number, and so put the raster elsewhere."""
    endings = [f"{path.suffix[:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld"] if path.suffix else []
    for file in beside(path.with_suffix(""), *map(str.lower, endings), *map(str.upper, endings))[:1]:
        if not WORLD.fullmatch(file.read_bytes()):
            raise SdrsicError(f"{file} should say where {path} lies, in six lines of one plain number each. Mend it.")


def rasters_of(path: Path) -> list[Path]:
    """The local rasters that GDAL may open to read this one, each after those that it names, and itself last."""
    found: dict[Path, None] = {}

    def visit(file: Path, within: tuple[Path, ...]) -> None:
        if file in found or file.resolve() in within:  # GDAL refuses a VRT that is among its own sources
            return
        driver = driver_of(file)
        if within and (driver is None or (driver != "VRT" and MARKUP.match(_start(file)))):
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
    """GDAL ignores the case of a name, and takes an attribute for an element."""
    for element in _parse(vrt).iter():
        for tag, value in [(element.tag, element.text or ""), *element.attrib.items()]:
            part, text = tag.rpartition("}")[2].lower(), value.lstrip()
            if part == "pixelfunctionlanguage" and text.lower().startswith("python"):
                raise SdrsicError(f"{vrt} holds Python code, which is never run. Convert it with `gdal_translate`.")
            if part in UNCHECKED:
                distrust(str(vrt), wording(f"has <{tag}>, which could name other sources"))
            elif (part in SOURCES and NOT_A_PATH.search(text)) or (part.endswith("srs") and is_url(text)):
                distrust(str(vrt), wording(f"names {text!r:.200}, which is not a local file"))
            elif part in SOURCES:
                # Wherever GDAL may look, however the VRT spells `relativeToVRT`.
                places = dict.fromkeys(folder / text for folder in (vrt.parent, vrt.resolve().parent, Path()))
                if not (files := list(filter(Path.is_file, places))):
                    raise SdrsicError(f"{vrt} needs {text!r:.200}, which does not exist. Put it back.")
                yield from files


def _parse(path: Path) -> ElementTree.Element:
    text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    try:
        if "<!DOCTYPE" in text:  # GDAL does not expand entities, so it would read other names than these
            raise ElementTree.ParseError("it has a DOCTYPE")
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise unreadable(str(path), error) from None


def files_of(path: Path) -> list[Path]:
    """The other files that a raster's pixels depend on. Overviews, statistics and a place on the map change none."""
    rasters = [file for file in rasters_of(path) if file.suffix.lower() not in (".ovr", ".aux")]
    tags = [tags for file in rasters for tags in beside(file, TAGS) if SHAPING_TAGS.search(tags.read_bytes())]
    return [file for file in dict.fromkeys(map(Path.resolve, rasters + tags)) if file != path.resolve()]


def content_hash(path: Path) -> str:
    """The file's SHA-256; or if its pixels depend on other files too, one of them all."""
    own, others = sha256(path), files_of(path)
    return hashlib.sha256("".join([own, *map(sha256, others)]).encode()).hexdigest() if others else own


def distrust(name: str, reason: str) -> None:
    if not is_trusting():
        raise SdrsicError(f"{name} {reason}. If you trust it, set {TRUST}=1.")


def damaged(name: str) -> SdrsicError:
    return SdrsicError(f"{name} is damaged or not an image. Save it as TIFF, PNG, JPEG or WebP.")


def unreadable(name: str, error: BaseException) -> SdrsicError:
    fix = "Check the address, and that its server sends ranges" if is_url(name) else "Replace it with a sound copy"
    return SdrsicError(f"{name} cannot be read ({str(error).rstrip('.')}). {fix}.")
