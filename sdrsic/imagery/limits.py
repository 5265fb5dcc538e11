"""How large an image may be when it is read whole. A scene is read in windows, and may be any size."""

import os
from pathlib import Path

from sdrsic.core.errors import SdrsicError

MAX_SIDE = 8192  # of the largest square; other shapes may have as many pixels
MAX_BYTES = 1 << 30  # of the file, and of all its bands once decoded
AS_SCENE = "Cut it into tiles, or caption it as a scene with `sdrsic caption --tile SIZE`."


def require_file(path: str | os.PathLike[str]) -> int:
    """The size of a plain, local file."""
    if not Path(path).is_file():
        raise SdrsicError(f"{path} is not a file." if Path(path).exists() else f"{path} does not exist.")
    return Path(path).stat().st_size


def require_small_file(path: str | os.PathLike[str]) -> None:
    if (size := require_file(path)) > MAX_BYTES:
        raise SdrsicError(f"{path} is too large: {size:,} bytes, and one image may have {MAX_BYTES:,}. {AS_SCENE}")


def require_few_pixels(name: str, width: int, height: int, pixel_bytes: int = 1) -> None:
    if width * height > MAX_SIDE**2 or width * height * pixel_bytes > MAX_BYTES:
        raise too_many_pixels(f"{name} ({width:,} × {height:,})")


def too_many_pixels(name: str) -> SdrsicError:
    return SdrsicError(
        f"{name} is too large: one image may have {MAX_SIDE:,} × {MAX_SIDE:,} pixels, "
        f"and {MAX_BYTES >> 30} GiB in all its bands. {AS_SCENE}"
    )
