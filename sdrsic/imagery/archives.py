"""The files inside a zip or tar archive, which GDAL reads in place."""

import tarfile
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import remembered_sha256

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVES)


def _is_zip(archive: str | Path) -> bool:
    return Path(archive).suffix.lower() == ".zip"


def members(archive: str) -> dict[str, str]:
    """Map the name of each file in the archive to its checksum in a zip, or to its place in a tar."""
    try:
        status = Path(archive).stat()
        return _members(Path(archive).absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error):
        raise SdrsicError(f"{archive} is damaged or not an archive. Replace it with a sound copy.") from None


@lru_cache(maxsize=4)
def _members(archive: Path, *_version: int) -> dict[str, str]:
    if _is_zip(archive):
        with zipfile.ZipFile(archive) as zipped:
            found = {one.filename: f"{one.CRC} {one.file_size}" for one in zipped.infolist() if not one.is_dir()}
    else:
        with tarfile.open(archive) as tar:
            found = {one.name: str(one.offset) for one in tar if one.isfile()}
    names = {_tidy(name): checksum for name, checksum in found.items()}
    # GDAL would resolve `..` to a file outside the archive.
    return {name: names[name] for name in sorted(names) if ".." not in name.split("/")}


def companions(archive: str, member: str) -> dict[str, str]:
    """Return the member and those that share its stem, such as its world file and its mask."""
    stem = member.rpartition(".")[0].lower() + "."
    return {name: checksum for name, checksum in members(archive).items() if name.lower().startswith(stem)}


def checksums(archive: str, member: str) -> list[str]:
    """Return texts that change with the member or its companions. A tar has no checksums, so all of it is hashed."""
    own = list(companions(archive, member).values())
    return own if _is_zip(archive) else [*own, remembered_sha256(Path(archive))]


def gdal_path(archive: str, member: str) -> str:
    return f"/vsi{'zip' if _is_zip(archive) else 'tar'}/{{{Path(archive).absolute()}}}/{member}"


def read_member(archive: str, member: str, limit: int) -> bytes:
    if _is_zip(archive):
        with zipfile.ZipFile(archive) as zipped:
            stored = next(name for name in zipped.namelist() if _tidy(name) == member)
            with zipped.open(stored) as file:
                return file.read(limit)
    with tarfile.open(archive) as tar:
        found = tar.extractfile(next(one for one in tar if _tidy(one.name) == member))
        return found.read(limit) if found else b""


def _tidy(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")
