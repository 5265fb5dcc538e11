"""Files that may embed their images: Parquet tables, as Hugging Face writes them, and WebDataset's shards."""

import hashlib
import io
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from sdrsic.data.captions.entries import NO_PAIRS, AnnotationFile, Entry, are_pair, is_image
from sdrsic.data.captions.records import read_records
from sdrsic.data.captions.tables import IMAGE, key
from sdrsic.results.files import as_text
from sdrsic.runtime.errors import SdrsicError

PARQUET, TAR = SUFFIXES = ".parquet", ".tar"
BATCH = 32  # rows
IMAGES = "images"  # the folder of unpacked images
SUFFIX = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "WEBP": ".webp", "BMP": ".bmp"}
TEXTS = (".json", ".txt", ".text", ".caption")  # of a sample in a shard

Rows = Iterator[tuple[dict[str, Any], bytes | None]]


def read(file: AnnotationFile) -> list[Entry] | None:
    return read_records(file, [record for record, _ in _rows(file)])


def has_images(file: AnnotationFile) -> bool:
    return any(content for _, content in _rows(file))


def unpack(file: AnnotationFile, table: Path, images: Path, written: dict[str, str]) -> None:
    """Write the embedded images as files, and a copy of the table that names them.

    ``written`` has the content under each name so far. Uploads often reuse a name, as 0.jpg in every split.
    """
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
    (_write_shard if _is_shard(file) else _write_parquet)(records, table)


def _suffix(content: bytes) -> str:
    """Return the suffix for an image's bytes. If Pillow cannot open them, they may be a TIFF of many bands."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            return SUFFIX.get(image.format or "", ".tif")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return ".tif"


def _rows(file: AnnotationFile) -> Rows:
    """Yield each record with the bytes of its image. In the record, a name takes the image's place."""
    return _shard_rows(file) if _is_shard(file) else _parquet_rows(file)


def _is_shard(file: AnnotationFile) -> bool:
    return file.path.suffix.lower() == TAR


def _name_column(file: AnnotationFile) -> str:
    return file.options.image_column or "file_name"


def _content_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


# Parquet.


def _parquet_rows(file: AnnotationFile) -> Rows:
    with _opened(file) as table:
        column, about = _embedded(file, table), table.metadata
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        file.require_size(sum(c.total_uncompressed_size for c in chunks if c.path_in_schema.split(".")[0] != column))
        for batch in table.iter_batches(BATCH):
            for record in batch.to_pylist():
                yield (record, None) if column is None else _named(file, record, column)


def _write_parquet(records: list[dict[str, Any]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(records), path)


def _named(file: AnnotationFile, record: dict[str, Any], column: str) -> tuple[dict[str, Any], bytes | None]:
    """Take the image out of a record, and name it by the table, or else by its old path or by its hash."""
    cell, under = record.pop(column), _name_column(file)
    if isinstance(cell, list):
        if len(cell) > 1:
            raise SdrsicError(f"{file} has a row with {len(cell)} images under {column!r}. {NO_PAIRS}")
        cell = next(iter(cell), None)
    content, path = (cell.get("bytes"), as_text(cell.get("path"))) if isinstance(cell, dict) else (cell, "")
    names = [as_text(record.pop(name)) for name in list(record) if key(name) == key(under)]
    names += [value for name, value in record.items() if key(name) in IMAGE and is_image(as_text(value))]
    names.append(path.replace("\\", "/").rpartition("/")[2] if content else path)
    return {under: next(filter(None, names), None) or (content and _content_name(content))} | record, content


def _embedded(file: AnnotationFile, table: Any) -> str | None:
    """Return the column that holds the images' bytes, if there is one."""
    import pyarrow as pa

    def holds_bytes(kind: Any) -> bool:
        if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            kind = kind.value_type
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    found = [field.name for field in table.schema_arrow if holds_bytes(field.type) and field.name != "geometry"]
    if are_pair(found) and not file.options.image_column:
        raise SdrsicError(
            f"{file} has images under both {found[0]!r} and {found[1]!r}. {NO_PAIRS} "
            "If the captions describe one of the two, choose it with --image-column."
        )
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


# WebDataset: a tar archive in which the files of a sample share their name.


def _shard_rows(file: AnnotationFile) -> Rows:
    try:
        with tarfile.open(file.path, "r:") as shard:  # not compressed, so nothing is larger than the file itself
            for sample, members in _samples(shard).items():
                images = [member for member in members if is_image(member.name)]
                images = [image for image in images if image.name.rpartition(".")[0] == sample] or images
                if len(images) > 1:
                    raise SdrsicError(f"{file} has {len(images)} images for the sample {sample!r}. {NO_PAIRS}")
                record: dict[str, Any] = {}
                for member in sorted(members, key=lambda member: not member.name.lower().endswith(".json")):
                    if not is_image(member.name):
                        record |= _fields(file, member.name, _content(shard, member))
                if images:
                    yield record | {_name_column(file): images[0].name}, _content(shard, images[0])
                else:
                    yield {_name_column(file): sample} | record, None
    except tarfile.TarError as error:
        raise SdrsicError(f"{file} is damaged or not a plain tar archive ({error}). Get it again.") from None


def _samples(shard: tarfile.TarFile) -> dict[str, list[tarfile.TarInfo]]:
    """Group a shard's files by sample.

    A sample's name ends at the first dot, unless an image and a text share a name up to the last dot.
    """
    members = [m for m in shard if m.isfile() and not m.issparse() and not Path(m.name).name.startswith(".")]
    images = {member.name.rpartition(".")[0] for member in members if is_image(member.name)}
    texts = {member.name.rpartition(".")[0] for member in members if member.name.lower().endswith(TEXTS)}
    samples = defaultdict(list)
    for member in members:
        if is_image(member.name) or member.name.lower().endswith(TEXTS):
            name = member.name.rpartition(".")[0]
            folder, slash, base = name.rpartition("/")
            samples[name if name in images and name in texts else folder + slash + base.split(".")[0]].append(member)
    return samples


def _content(shard: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    return content.read() if (content := shard.extractfile(member)) else b""


def _fields(file: AnnotationFile, name: str, content: bytes) -> dict[str, Any]:
    """Return the fields of a sample's JSON file, or the lines of its text file as its captions."""
    try:
        text = content.decode(file.options.encoding or "utf-8-sig")
        fields = json.loads(text) if name.lower().endswith(".json") else list(filter(str.strip, text.splitlines()))
    except (ValueError, RecursionError) as error:
        raise SdrsicError(f"{file}: {name!r} cannot be read ({error}). Mend it, or give --encoding.") from None
    return fields if isinstance(fields, dict) else {"caption": fields}


def _write_shard(records: list[dict[str, Any]], path: Path) -> None:
    with tarfile.open(path, "w") as shard:
        for number, record in enumerate(records):
            member, content = tarfile.TarInfo(f"{number}.json"), json.dumps(record).encode()
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))
