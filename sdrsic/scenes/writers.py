"""Captions as text that can be written a row at a time."""

import csv
import io
import json
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from sdrsic.scenes.jobs import Row

TILE_COLUMNS = ("x", "y", "width", "height")
TOPIC_COLUMNS = ("topic", "words", "probability")


class Writer(NamedTuple):
    """A document is ``head``, the rows with ``between`` among them, and ``tail``."""

    row: Callable[[Row], str]
    head: str = ""
    between: str = ""
    tail: str = ""

    def rows(self, rows: Iterable[Row], before: int) -> str:
        return "".join(self.between * bool(number) + self.row(row) for number, row in enumerate(rows, before))


def writer_for(style: str, tiled: bool, by_topic: bool, alone: bool) -> Writer:
    """``alone`` is for a single file, whose name need not be shown as text."""
    score = TOPIC_COLUMNS if by_topic else ["confidence"] * tiled
    columns = ["image", *TILE_COLUMNS * tiled, "caption", *score]
    return {
        "text": Writer(partial(_line, alone=alone)),
        "csv": Writer(lambda row: _csv([row[name] for name in columns]), _csv(columns)),
        "json": Writer(lambda row: _item({name: row[name] for name in columns}), "[", ",", "\n]\n"),
        "coco": Writer(lambda row: _item({"image_id": row["image"], "caption": row["caption"]}), "[", ",", "\n]\n"),
        "geojson": Writer(partial(_feature, columns), '{"type": "FeatureCollection", "features": [', ",", "\n]}\n"),
    }[style]


def _line(row: Row, alone: bool) -> str:
    cells = [] if alone else [row["image"] if row["image"].isprintable() else ascii(row["image"])]
    if "x" in row:
        cells.append(f"{row['x']},{row['y']}")
    if "topic" in row:
        cells.append(f"topic {row['topic']} ({', '.join(row['words'][:3])}) {row['probability']:.2f}")
    return "\t".join([*cells, row["caption"]]) + "\n"


def _csv(values: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(_as_text(str(_flat(value))) for value in values)
    return line.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _flat(value: object) -> object:
    return " ".join(value) if isinstance(value, tuple) else value


def _item(row: Row) -> str:
    return "\n" + textwrap.indent(json.dumps(row, indent=2), "  ")


def _feature(columns: Sequence[str], row: Row) -> str:
    properties = {name: _flat(row[name]) for name in columns}
    return "\n" + json.dumps({"type": "Feature", "properties": properties, "geometry": row["geometry"]})
