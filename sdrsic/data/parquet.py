"""Parquet tables. Their images are files that they name, or are embedded, as Hugging Face embeds them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sdrsic.data.source import Entry, Source, as_text, is_image
from sdrsic.data.tables import IMAGE, key, read_records
from sdrsic.runtime.errors import SdrsicError

SUFFIXES = (".parquet",)
BATCH = 32  # rows


def read(source: Source) -> list[Entry] | None:
    return read_records(source, [record for record, _ in rows(source)])


def has_images(source: Source) -> bool:
    return any(content for _, content in rows(source))


def rows(source: Source) -> Iterator[tuple[dict[str, Any], bytes | None]]:
    """Each record, with a name in place of any embedded image, and that image."""
    with _opened(source) as table:
        column, about = _embedded(source, table), table.metadata
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        source.require_size(sum(c.total_uncompressed_size for c in chunks if c.path_in_schema.split(".")[0] != column))
        for batch in table.iter_batches(BATCH):
            for record in batch.to_pylist():
                yield (record, None) if column is None else _named(record, column, name_column(source))


def name_column(source: Source) -> str:
    return source.options.image_column or "file_name"


def content_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _named(record: dict[str, Any], column: str, under: str) -> tuple[dict[str, Any], bytes | None]:
    """An image is named by the table, else by the end of the path that it was uploaded from, else by its content."""
    cell = record.pop(column)
    content, path = (cell.get("bytes"), as_text(cell.get("path"))) if isinstance(cell, dict) else (cell, "")
    names = [as_text(record.pop(name)) for name in list(record) if key(name) == key(under)]
    names += [value for name, value in record.items() if key(name) in IMAGE and is_image(as_text(value))]
    names.append(path.replace("\\", "/").rpartition("/")[2] if content else path)
    return {under: next(filter(None, names), None) or (content and content_name(content))} | record, content


def _embedded(source: Source, table: Any) -> str | None:
    import pyarrow as pa

    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    found = [field.name for field in table.schema_arrow if holds_bytes(field.type) and field.name != "geometry"]
    for wanted in ([key(source.options.image_column)], IMAGE):
        if len(likely := [name for name in found if key(name) in wanted]) == 1:
            return str(likely[0])
    if len(found) > 1:
        raise SdrsicError(f"{source}: {found[0]!r} and {found[1]!r} both hold files. Choose with --image-column.")
    return found[0] if found else None


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(source.path) as table:
            yield table
    except (pa.ArrowException, OSError):
        raise SdrsicError(f"{source} is damaged or not Parquet. Get it again; from git, with `git lfs pull`.") from None
