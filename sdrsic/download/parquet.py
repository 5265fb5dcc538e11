"""UCM-Captions and RSICD, whose images come as rows of Parquet files. Their bytes are written unchanged."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sdrsic.datasets.tables import SPLITS
from sdrsic.download.output import Output, safe_name, unusable
from sdrsic.runtime import progress

UCM_CAPTIONS = [f"caption_{number}" for number in range(1, 6)]
BATCH = 32  # rows


def unpack_ucm(files: list[Path], output: Output) -> None:
    """``files`` are the train, val and test rows. Numbered in the order of their names, as the authors' JSON is."""
    found = []
    for split, path in zip(SPLITS, files, strict=True):
        for name, row in _write_images(path, output, "imgs", "file_name", UCM_CAPTIONS):
            sentences = [{"raw": row[column]} for column in UCM_CAPTIONS if row[column]]
            found.append({"filename": name, "split": split, "sentences": sentences})
    found.sort(key=lambda image: re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(image["filename"])))
    images = [{"imgid": number, **image} for number, image in enumerate(found)]
    output.write("dataset.json", [json.dumps({"images": images}, indent=1).encode(), b"\n"], files[0])


def unpack_rsicd(files: list[Path], output: Output) -> None:
    """Captions and splits are those of the authors' JSON, the first file; the Parquet files give only the images."""
    captions, *tables = files
    output.write(captions.name, [captions.read_bytes()], captions)
    for path in tables:
        for _ in _write_images(path, output, "RSICD_images", "filename"):
            pass


def _write_images(
    path: Path, output: Output, folder: str, name_column: str, others: Sequence[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Write each row's image, and yield its file name, less any folder, with the row."""
    for number, row in enumerate(_rows(path, output, [name_column, "image", *others]), 1):
        match row[name_column], row["image"]:
            case str(given), {"bytes": bytes(content)}:
                name = safe_name(given, path).name
                output.write(f"{folder}/{name}", [content], path)
                yield name, row
            case _:
                raise unusable(path, f"row {number} lacks its name or its image")


def _rows(path: Path, output: Output, columns: list[str]) -> Iterator[dict[str, Any]]:
    try:
        with pq.ParquetFile(path) as table:
            if missing := [column for column in columns if column not in table.schema_arrow.names]:
                raise unusable(path, f"it has no column {missing[0]}")
            about = table.metadata
            size = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
            output.require_room(path, size, about.num_rows)
            with progress(f"Unpacking {path.name}", about.num_rows) as advance:
                for batch in table.iter_batches(BATCH, columns=columns):
                    yield from batch.to_pylist()
                    advance(len(batch))
    except pa.ArrowException as error:
        raise unusable(path, f"it is damaged ({error})") from None
