"""The map: one HTML page that holds its results, their imagery and Leaflet."""

import math
import re
from pathlib import Path
from typing import Any

from xstatic.pkg import leaflet

from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.maps.pictures import Drawn, Wanted, draw_images
from sdrsic.maps.results import Results
from sdrsic.report.standalone import render_page
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_text
from sdrsic.runtime.progress import say

ASSETS = Path(__file__).parent / "assets"
SCRIPTS = ("results.js", "layers.js", "panel.js")  # each uses those before it
OPENSTREETMAP = "https://tile.openstreetmap.org/{z}/{x}/{y}.png"
TILE_SERVER = re.compile(r"(https?://([\w.-]+)(?::\d+)?)/(?=.*\{z})(?=.*\{x})(?=.*\{-?y})(?:[^{}\s]|\{(?:[zx]|-?y)})+")


def check_options(output: Path, budget: float, basemap: bool | str) -> None:
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise SdrsicError(f"--output is {output}: it should be a file for the page, such as map.html.")
    if not 0 <= budget < math.inf:
        raise SdrsicError(f"--budget is {budget:g}: it should be the megabytes that the imagery may take, such as 40.")
    _basemap(basemap)


def write_map(
    results: Results, output: Path, given: ImagerySettings, budget: float, basemap: bool | str, title: str | None
) -> None:
    """``budget`` is in megabytes."""
    paths = {name: results.locate(name) for name in dict.fromkeys(row.image for row in results.rows)}
    wanted: dict[str, Wanted] = {path: {} for path in paths.values()}
    for row in results.rows:
        tiles = wanted[paths[row.image]]
        tiles[row.tile] = tiles.get(row.tile, False) or not row.geometry
    drawn = draw_images(wanted, results.imagery.overridden(given), budget * 1e6)
    data = _data(results, paths, drawn)
    write_text(output, _render(title or results.name, data | {"name": output.stem, "basemap": _basemap(basemap)}))

    placed = sum("geometry" in row for row in data["rows"])
    counts = {"on the map": placed, "without a place, in the gallery": len(results.rows) - placed}
    where = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    say(f"Wrote {output} ({output.stat().st_size / 1e6:,.1f} MB). Results: {where}.")
    if bare := sum(len(wanted[path]) - len(one.pictures) for path, one in drawn.items() if not one.problem):
        say(f"{budget:g} MB leave no room for {bare:,} of the pictures. Raise --budget to see them.")


def _basemap(basemap: bool | str) -> dict[str, str] | None:
    if basemap is False:
        return None
    if not (server := TILE_SERVER.fullmatch(url := OPENSTREETMAP if basemap is True else basemap)):
        raise SdrsicError(f"The base map is {url!r}: it should be the address of its tiles, such as {OPENSTREETMAP}.")
    credit = '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors'
    return {"url": url, "origin": server[1], "credit": credit if url == OPENSTREETMAP else server[2]}


def _data(results: Results, paths: dict[str, str], drawn: dict[str, Drawn]) -> dict[str, Any]:
    """What assets/results.js reads. A row names its image and its picture by their numbers."""
    images = {name: number for number, name in enumerate(paths)}
    pictures = {(path, tile): picture for path, one in drawn.items() for tile, picture in one.pictures.items()}
    numbers = {key: number for number, key in enumerate(pictures)}
    rows = []
    for row in results.rows:
        path = paths[row.image]
        cells = dict(row) | {
            "image": images[row.image],
            "picture": numbers.get((path, row.tile)),
            "geometry": row.geometry or drawn[path].places.get(row.tile),
        }
        rows.append({name: cell for name, cell in cells.items() if cell is not None})
    return {
        "rows": rows,
        "images": [{"name": name, "path": path, "problem": drawn[path].problem} for name, path in paths.items()],
        "pictures": list(pictures.values()),
        "cells": [cell for one in drawn.values() for cell in one.cells],
    }


def _render(title: str, data: dict[str, Any]) -> str:
    library = Path(leaflet.BASE_DIR)
    script = re.sub(r"\n//# sourceMappingURL=.*", "", (library / "leaflet.js").read_text(encoding="utf-8"))
    sheets, scripts = [library / "leaflet.css", ASSETS / "map.css"], [ASSETS / name for name in SCRIPTS]
    return render_page(ASSETS / "page.html", sheets, scripts, {"title": title, "data": data}, script)
