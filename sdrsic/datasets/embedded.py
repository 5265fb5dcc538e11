"""Images that are embedded in Parquet, written out as files beside copies of the tables that name them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.annotations import find_annotations
from sdrsic.datasets.layouts import parquet
from sdrsic.datasets.reading.entry import is_image
from sdrsic.datasets.reading.options import ReadOptions
from sdrsic.datasets.reading.source import Source
from sdrsic.imagery.images import walk
from sdrsic.runtime import say

IMAGES = "images"
SUFFIX = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "WEBP": ".webp", "BMP": ".bmp"}


@contextmanager
def unpacked(path: Path, options: ReadOptions, scratch: Path | None = None) -> Iterator[Path]:
    """Yield ``path``; or, if its annotations embed their images, a temporary folder under ``scratch`` with both."""
    tables = list(walk(path, parquet.SUFFIXES)) if path.is_dir() else path.suffix.lower() in parquet.SUFFIXES
    folder, found = find_annotations(path, options) if tables else (path, {})
    sources = {name: Source(folder / name, options) for name, file in found.items() if file.layout == "parquet"}
    if not any(map(parquet.has_images, sources.values())):
        yield path
        return

    say(f"Unpacking the images that are embedded in {path}")
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch, prefix=".unpacking-") as temporary:
        out, written = Path(temporary, "dataset"), dict[str, str]()
        for name, source in sources.items():
            _unpack(source, out / name, out / IMAGES, written)
        try:
            yield out
        except SdrsicError as error:
            raise SdrsicError(str(error).replace(str(out), str(folder))) from None


def _unpack(source: Source, table: Path, images: Path, written: dict[str, str]) -> None:
    """``written`` has the content under each name so far. Uploads often reuse a name, as 0.jpg in every split."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    records, column = [], parquet.name_column(source)
    for record, content in parquet.rows(source):
        if content:
            parts = str(record[column]).strip().replace("\\", "/").replace(":", "").split("/")
            name = "/".join(filter(None, (part.lstrip(".") for part in parts)))  # neither outside nor hidden
            file, digest = Path(name if is_image(name) else name + _suffix(content)), parquet.content_name(content)
            if written.setdefault(file.as_posix().casefold(), digest) != digest:
                file = file.with_stem(f"{file.stem}-{digest}")
                name = file.as_posix()
            (images / file).parent.mkdir(parents=True, exist_ok=True)
            (images / file).write_bytes(content)
            record[column] = name
        records.append(record)
    table.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), table)


def _suffix(content: bytes) -> str:
    """What Pillow cannot open may be a TIFF of many bands. If it is not, it is reported as unreadable."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            return SUFFIX.get(image.format or "", ".tif")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return ".tif"
