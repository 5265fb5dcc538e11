"""Sydney-Captions and Flickr8k, which come as ZIP archives."""

import stat
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from sdrsic.download.output import Output, safe_name, unusable
from sdrsic.imagery.images import SUFFIXES
from sdrsic.runtime import progress

CHUNK = 1 << 20
ENCRYPTED = 1  # a member's flag


def unpack_sydney(files: list[Path], output: Output) -> None:
    """No checksum vouches for this archive, so only its annotations and images are taken."""
    (archive,) = files
    _unzip(archive, output, lambda path: path.name == "dataset.json" or path.suffix.lower() in SUFFIXES)
    if not any(output.folder.rglob("dataset.json")):
        raise unusable(archive, "it holds no dataset.json")


def unpack_flickr8k(files: list[Path], output: Output) -> None:
    for archive in files:
        _unzip(archive, output, lambda path: True)


def _unzip(path: Path, output: Output, wanted: Callable[[PurePosixPath], bool]) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            files = {member: _checked(member, path) for member in archive.infolist() if not member.is_dir()}
            members = [member for member, name in files.items() if "__MACOSX" not in name.parts and wanted(name)]
            output.require_room(path, sum(member.file_size for member in members), len(members))
            with progress(f"Unpacking {path.name}", len(members)) as advance:
                for member in members:
                    with archive.open(member) as file:
                        output.write(member.filename, iter(partial(file.read, CHUNK), b""), path)
                    advance(1)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise unusable(path, f"it is damaged ({error})") from None


def _checked(member: zipfile.ZipInfo, archive: Path) -> PurePosixPath:
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
        raise unusable(archive, f"{member.filename!r} is a link or a device")
    # zipfile expands bzip2 and LZMA in memory, with no bound.
    if member.flag_bits & ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise unusable(archive, f"{member.filename!r} is encrypted, or compressed by another method than deflate")
    return safe_name(member.filename, archive)
