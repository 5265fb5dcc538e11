"""Reading with clear errors, writing that is atomic and byte-reproducible, and locks."""

import csv
import errno
import hashlib
import io
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sdrsic.runtime.errors import SdrsicError

WORK = Path(".work")  # a workspace's scratch files
PARTIAL = ".partial"
LARGE = 200 << 20  # bytes
PATIENCE = 1.0  # seconds to wait for a lock, whose holder may just have been killed


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` only if the block succeeds. Each thread gets its own."""
    scratch = path.with_name(f".{path.name}.{threading.get_native_id()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the name without the content
        scratch.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise SdrsicError(
            f"There is no room to write {path} ({os.strerror(error.errno)}). "
            "Free some space and run this again: finished work is kept."
        ) from None
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        # Half a surrogate pair, which JSON can hold and UTF-8 cannot, is written as JSON's escape for it.
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def csv_line(cells: Iterable[object]) -> str:
    """Return one CSV line. A text that starts like a formula gets an apostrophe, or a spreadsheet would run it."""
    line, formula = io.StringIO(), ("=", "+", "-", "@")
    csv.writer(line).writerow(f"'{x}" if isinstance(x, str) and x.lstrip().startswith(formula) else x for x in cells)
    return line.getvalue()


def read_json(path: Path) -> Any:
    """Parse JSON in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise SdrsicError(f"{path} does not exist.") from None
    except UnicodeDecodeError as error:
        raise SdrsicError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise SdrsicError(f"{path} is not valid JSON: {error}.") from None


def require_format(path: Path, found: object, supported: int) -> None:
    """Refuse a stored file whose format version this release cannot read."""
    if type(found) is int and 1 <= found <= supported:
        return
    if isinstance(found, int) and found > supported:
        raise SdrsicError(f"{path} has format {found}, but this sdrsic reads up to {supported}. Upgrade sdrsic.")
    raise SdrsicError(f"{path} has no valid format version, so it is damaged or was not written by sdrsic.")


def read_versioned(path: Path, supported: int) -> dict[str, Any]:
    """Read a JSON object that sdrsic wrote, and check its ``format``."""
    content = read_json(path)
    require_format(path, content.get("format") if isinstance(content, dict) else None, supported)
    return dict(content)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered_sha256(path: Path) -> str:
    """Hash a file. A large file's hash is kept in the user's cache until the file is written to."""
    if (status := path.stat()).st_size < LARGE:
        return sha256(path)
    from platformdirs import user_cache_path

    stamp = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    note = user_cache_path("sdrsic") / "hashes" / hashlib.sha256(ascii(stamp).encode()).hexdigest()
    with suppress(OSError):
        return note.read_text(encoding="ascii")
    digest = sha256(path)
    with suppress(OSError, SdrsicError):  # a home folder may be full or read-only
        write_text(note, digest)
    return digest


@contextmanager
def exclusive(path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock that ends with the process, however that ends. Where files cannot be locked, go on without."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path, timeout=PATIENCE, fallback_to_soft=False))
        except Timeout:
            raise SdrsicError(refusal) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        yield
