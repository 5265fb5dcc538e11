"""Small dataset folders, in any layout."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from sdrsic.data.captions.annotations import unpacked
from sdrsic.data.dataset import DatasetSettings, examine


def picture(number, kind="PNG", size=(4, 4)):
    Image.new("RGB", size, (number % 256, number // 256, 0)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def pictures(names):
    return {name: picture(number) for number, name in enumerate(names)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def load(path, **options):
    settings = DatasetSettings(**options)
    with unpacked(path, settings) as place:
        return examine(place, settings)


def delimited(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(records):
    pq.write_table(pa.Table.from_pylist(list(records)), file := io.BytesIO())
    return file.getvalue()
