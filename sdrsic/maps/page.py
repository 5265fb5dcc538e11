"""A map is one HTML file that holds its results, their imagery and Leaflet. It may be shared, so it has no secret."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from xstatic.pkg import leaflet

from sdrsic.imagery.finding import source_of
from sdrsic.imagery.pixels import Imagery, ImagerySettings
from sdrsic.imagery.urls import without_secrets
from sdrsic.maps.pictures import Drawn, Wanted, draw_boxes, draw_images
from sdrsic.maps.results import IMAGES, Results, own_columns, page_row, public_text, shared_name
from sdrsic.maps.warping import Degrees, box_of
from sdrsic.report.standalone import render_page
from sdrsic.results.ownership import OwnedFile
from sdrsic.results.reading import ImageFinder, remember_images
from sdrsic.results.rows import COLUMNS, Row, tile_of
from sdrsic.runtime.errors import SdrsicError, plural
from sdrsic.runtime.progress import say

ASSETS = Path(__file__).parent / "assets"
SCRIPTS = ("results.js", "layers.js", "panel.js", "saving.js")  # each uses those before it
OPENSTREETMAP = "https://tile.openstreetmap.org/{z}/{x}/{y}.png"
TILE_SERVER = re.compile(r"(https?://([\w.-]+)(?::\d+)?)/(?=.*\{z})(?=.*\{x})(?=.*\{-?y})(?:[^{}\s]|\{(?:[zx]|-?y)})+")
TOLD = 5  # images whose problem is printed


class File(NamedTuple):
    """This is a file that a row names. If it has a problem, ``path`` is the name as the row gives it."""

    path: str
    content: str | None
    problem: str | None = None


class MapPage:
    """This writes one page. Creating it makes every check. ``budget`` is in megabytes."""

    def __init__(self, output: Path, budget: float, basemap: bool | str, overwrite: bool) -> None:
        if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
            raise SdrsicError(f"--output is {output}: it should be a file for the page, such as map.html.")
        if not 0 <= budget < math.inf:
            raise SdrsicError(
                f"--budget is {budget:g}: it should be the megabytes that the imagery may take, such as 40."
            )
        self._output, self._budget, self._basemap = output, budget, basemap_of(basemap)
        if isinstance(basemap, str) and without_secrets(basemap) != basemap:
            say("Warning: the base map's address holds a key, and anyone who gets the page can read it.")
        self._file = OwnedFile(output, "map", overwrite)

    def write(self, results: Results, given: ImagerySettings, title: str | None) -> None:
        files = _files_of(results.rows, results.finder)
        rows, drawn = _draw(results.rows, files, results.imagery.overridden(given), self._budget * 1e6)
        data = self._data(rows, files, drawn)
        with self._file.replacing() as scratch:
            page = render(title or results.name, data, "filters.js")
            scratch.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
        every = {file for named in files for file in named.values()}
        remember_images({file.content: file.path for file in every if file.content and not file.problem})

        problems = sorted(filter(None, (file.problem or drawn[file.path].problem for file in every)))
        for problem in problems[:TOLD]:
            say(f"Warning: {problem}")
        if problems:
            say(
                f"{len(problems):,} of {plural(len(every), 'image')} could not be drawn, so some results lack pictures."
            )
        placed = sum("geometry" in row for row in data["rows"])
        counts = {"on the map": placed, "without a place, in the gallery": len(rows) - placed}
        where = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        say(f"Wrote {self._output} ({self._output.stat().st_size / 1e6:,.1f} MB). Results: {where}.")
        sound = (row for row in data["rows"] if not data["images"][row.get("after", row.get("image"))]["problem"])
        if bare := sum("picture" not in row for row in sound):
            say(f"A --budget of {self._budget:g} MB leaves no room for {bare:,} of the pictures. Raise it.")

    def _data(self, rows: list[Row], files: list[dict[str, File]], drawn: dict[str, Drawn]) -> dict[str, Any]:
        """Return what assets/results.js reads. A row names its images and its pictures by their numbers."""
        images = {
            file: number for number, file in enumerate(dict.fromkeys(f for named in files for f in named.values()))
        }
        pictures = {(path, key): picture for path, one in drawn.items() for key, picture in one.pictures.items()}
        numbers, own, shown = {key: number for number, key in enumerate(pictures)}, own_columns(rows), []
        for row, named in zip(rows, files, strict=True):
            cells = page_row(row, own) | {column: images[file] for column, file in named.items()}
            for name, file in _pictured(named).items():
                if not file.problem and (key := (file.path, _window(row))) in numbers:
                    cells[name] = numbers[key]
            shown.append(cells)
        sound = {file.path: number for file, number in images.items() if not file.problem}
        return {
            "name": self._output.stem,
            "basemap": self._basemap,
            "rows": shown,
            "own": own,
            "images": [self._image(file, file.problem or drawn[file.path].problem) for file in images],
            "pictures": list(pictures.values()),
            "cells": [(*cell, sound[path]) for path, one in drawn.items() for cell in one.cells],
        }

    def _image(self, file: File, problem: str | None) -> dict[str, str | None]:
        folder = self._file.path.parent
        name = shared_name(file.path, [folder, Path.cwd(), folder.parent])
        if problem and " could be " in problem:  # the message names two absolute paths
            problem = f"{name} could be either of two different files."
        return {
            "name": name,
            "content": file.content,
            "problem": problem and public_text(problem.replace(file.path, name)),
        }


def _files_of(rows: list[Row], finder: ImageFinder) -> list[dict[str, File]]:
    """Return each row's files, by the columns that name them."""
    known: dict[tuple[str, str | None], File] = {}

    def file_of(row: Row, column: str) -> File:
        if (key := (row[column], finder.content(row, column))) not in known:
            try:
                known[key] = File(path := finder.find(row, column), key[1] or source_of(path).content())
            except SdrsicError as error:
                known[key] = File(*key, str(error))
        return known[key]

    return [{column: file_of(row, column) for column in IMAGES if column in row} for row in rows]


def _pictured(named: dict[str, File]) -> dict[str, File]:
    """Return the file of a row's picture, and of its earlier picture if it is a change."""
    is_pair = {"before", "after"} <= named.keys()
    return {"picture": named["after"], "earlier": named["before"]} if is_pair else {"picture": named["image"]}


def _window(row: Row) -> Any:
    """Return what a row's pictures show. For two dates it is a box on the map, since their grids may differ."""
    return ("before" in row and box_of(row.get("geometry"))) or tile_of(row)


def _draw(
    rows: list[Row], files: list[dict[str, File]], imagery: Imagery, budget: float
) -> tuple[list[Row], dict[str, Drawn]]:
    """Return the rows, each with its geometry if its file has a place, and what each file gives the page."""
    tiles: dict[str, Wanted] = defaultdict(dict)
    boxes: dict[str, dict[Degrees, None]] = defaultdict(dict)
    for row, named in zip(rows, files, strict=True):
        window = _window(row)
        for path in (file.path for file in _pictured(named).values() if not file.problem):
            if window == tile_of(row):
                tiles[path][window] = tiles[path].get(window, False) or not row.get("geometry")
            else:
                boxes[path][window] = None
    share = (warped := sum(map(len, boxes.values()))) / max(1, warped + sum(map(len, tiles.values())))
    drawn = draw_images(tiles, imagery, budget * (1 - share)) if tiles else {}
    for path, one in draw_boxes(boxes, imagery, budget * share).items() if boxes else ():
        drawn.setdefault(path, one).pictures |= one.pictures
    found = [None if file.problem else drawn[file.path] for file in (_pictured(named)["picture"] for named in files)]
    places = [
        row.get("geometry") or (one and one.places.get(tile_of(row))) for row, one in zip(rows, found, strict=True)
    ]
    return [row | {"geometry": place} for row, place in zip(rows, places, strict=True)], defaultdict(Drawn, drawn)


def basemap_of(basemap: bool | str) -> dict[str, str] | None:
    """Return the address, the server and the credit of a base map, or None if none is wanted."""
    if basemap is False:
        return None
    if not (server := TILE_SERVER.fullmatch(url := OPENSTREETMAP if basemap is True else basemap)):
        raise SdrsicError(
            f"The base map is {without_secrets(url)!r}: it should be the address of its tiles, without a password, "
            f"such as {OPENSTREETMAP}."
        )
    credit = '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors'
    return {"url": url, "origin": server[1], "credit": credit if url == OPENSTREETMAP else server[2]}


def render(title: str, data: dict[str, Any], last_script: str) -> str:
    """Return the page. Its last script supplies the rows: filters.js has them all, and finding.js asks a server."""
    library = Path(leaflet.BASE_DIR)
    script = re.sub(r"\n//# sourceMappingURL=.*", "", (library / "leaflet.js").read_text(encoding="utf-8"))
    sheets, scripts = [library / "leaflet.css", ASSETS / "map.css"], [ASSETS / name for name in (*SCRIPTS, last_script)]
    return render_page(
        ASSETS / "page.html",
        sheets,
        scripts,
        {"title": title, "data": {"token": None, "columns": list(COLUMNS)[:-1]} | data},
        script,
    )
