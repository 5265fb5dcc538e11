"""Parquet tables. Their images are files that they name, or are embedded, as Hugging Face embeds them."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from sdrsic.data.reading import AnnotationFile, Entry, as_text, is_image
from sdrsic.data.tables import IMAGE, key, read_records
from sdrsic.runtime.errors import SdrsicError

SUFFIXES = (".parquet",)
BATCH = 32  # rows
IMAGES = "images"  # the folder of unpacked images
SUFFIX = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "WEBP": ".webp", "BMP": ".bmp"}


def read(file: AnnotationFile) -> list[Entry] | None:
    return read_records(file, [record for record, _ in _rows(file)])


def has_images(file: AnnotationFile) -> bool:
    return any(content for _, content in _rows(file))


def unpack(file: AnnotationFile, table: Path, images: Path, written: dict[str, str]) -> None:
    """Write the embedded images as files, and a copy of the table that names them.

    ``written`` has the content under each name so far. Uploads often reuse a name, as 0.jpg in every split.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    records, column = [], _name_column(file)
    for record, content in _rows(file):
        if content:
            parts = str(record[column]).strip().replace("\\", "/").replace(":", "").split("/")
            name = "/".join(filter(None, (part.lstrip(".") for part in parts)))  # neither outside nor hidden
            image, digest = Path(name if is_image(name) else name + _suffix(content)), _content_name(content)
            if written.setdefault(image.as_posix().casefold(), digest) != digest:
                image = image.with_stem(f"{image.stem}-{digest}")
                name = image.as_posix()
            (images / image).parent.mkdir(parents=True, exist_ok=True)
            (images / image).write_bytes(content)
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


def _rows(file: AnnotationFile) -> Iterator[tuple[dict[str, Any], bytes | None]]:
    """Each record, with a name in place of any embedded image, and that image."""
    with _opened(file) as table:
        column, about = _embedded(file, table), table.metadata
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        file.require_size(sum(c.total_uncompressed_size for c in chunks if c.path_in_schema.split(".")[0] != column))
        for batch in table.iter_batches(BATCH):
            for record in batch.to_pylist():
                yield (record, None) if column is None else _named(record, column, _name_column(file))


def _name_column(file: AnnotationFile) -> str:
    return file.options.image_column or "file_name"


def _content_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _named(record: dict[str, Any], column: str, under: str) -> tuple[dict[str, Any], bytes | None]:
    """An image is named by the table, else by the end of the path that it was uploaded from, else by its content."""
    cell = record.pop(column)
    content, path = (cell.get("bytes"), as_text(cell.get("path"))) if isinstance(cell, dict) else (cell, "")
    names = [as_text(record.pop(name)) for name in list(record) if key(name) == key(under)]
    names += [value for name, value in record.items() if key(name) in IMAGE and is_image(as_text(value))]
    names.append(path.replace("\\", "/").rpartition("/")[2] if content else path)
    return {under: next(filter(None, names), None) or (content and _content_name(content))} | record, content


def _embedded(file: AnnotationFile, table: Any) -> str | None:
    import pyarrow as pa

    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    found = [field.name for field in table.schema_arrow if holds_bytes(field.type) and field.name != "geometry"]
    for wanted in ([key(file.options.image_column)], IMAGE):
        if len(likely := [name for name in found if key(name) in wanted]) == 1:
            return str(likely[0])
    if len(found) > 1:
        raise SdrsicError(f"{file}: {found[0]!r} and {found[1]!r} both hold files. Choose with --image-column.")
    return found[0] if found else None


@contextmanager
def _opened(file: AnnotationFile) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file.path) as table:
            yield table
    except (pa.ArrowException, OSError):
        raise SdrsicError(f"{file} is damaged or not Parquet. Get it again; from git, with `git lfs pull`.") from None
