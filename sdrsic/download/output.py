"""The folder being unpacked. Every file goes through it, so none lands outside and their size is bounded."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

from rich.filesize import decimal

from sdrsic.core.errors import SdrsicError
from sdrsic.download.remote import MAX_BYTES

MAX_EXPANSION = 50  # images barely compress, and text about fivefold
MAX_FILES = 100_000


def unusable(origin: Path, why: str) -> SdrsicError:
    return SdrsicError(
        f"{origin} cannot be unpacked: {why}. Delete it and get it again, from elsewhere if this recurs."
    )


def safe_name(name: str, origin: Path) -> PurePosixPath:
    """A name from inside ``origin``, as a path that stays below any folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(name).drive or ".." in path.parts:
        raise unusable(origin, f"the name {name!r} leads out of the folder")
    if not name.isprintable() or not path.name:
        raise unusable(origin, f"{name!r} is not a file's name")
    return path


class Output:
    """A new, empty folder that gets only plain files, each once."""

    def __init__(self, folder: Path, packed_bytes: int) -> None:
        folder.mkdir()
        self.folder = folder
        self.allowance = min(MAX_EXPANSION * packed_bytes, MAX_BYTES)
        self.bytes = self.files = 0

    def require_room(self, origin: Path, size: int, files: int = 0) -> None:
        if self.bytes + size > self.allowance:
            raise unusable(origin, f"it would expand to over {decimal(self.allowance)}, which no real copy does")
        if self.files + files > MAX_FILES:
            raise unusable(origin, f"it holds over {MAX_FILES:,} files, which no real copy does")

    def write(self, name: str, chunks: Iterable[bytes], origin: Path) -> None:
        path = self.folder / safe_name(name, origin)
        self.files += 1
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("xb")
        except (FileExistsError, NotADirectoryError):
            raise unusable(origin, f"the name {name!r} clashes with an earlier one") from None
        with file:
            for chunk in chunks:
                self.require_room(origin, len(chunk))
                self.bytes += file.write(chunk)
