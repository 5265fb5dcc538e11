"""Drawing results on a map."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sdrsic.api.arguments import Place, Scale, as_imagery

if TYPE_CHECKING:
    from sdrsic.results.reading import RowSource

MAP_BUDGET = 40.0  # megabytes


def draw_map(
    results: "RowSource",
    output: Place,
    *,
    title: str | None = None,
    budget: float = MAP_BUDGET,
    basemap: bool | str = False,
    overwrite: bool = False,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
) -> Path:
    """Draw results over their imagery in one HTML file that works offline, and return its path. It is ``sdrsic.map``.

    ``results`` is an index, a table that sdrsic wrote, a list of rows or a GeoDataFrame. The imagery takes at most
    ``budget`` megabytes, and is read as ``bands``, ``scale`` and ``nodata`` say: see ``load``. ``basemap`` adds an
    online one: OpenStreetMap if it is true, or the tiles at an address with ``{z}``, ``{x}`` and ``{y}``. A file that
    this function did not write, or that was edited since, is replaced only if ``overwrite`` is true.
    """
    from sdrsic.maps.page import MapPage
    from sdrsic.maps.results import read_results

    imagery = as_imagery("map()", bands, scale, nodata)
    page = MapPage(Path(output), budget, basemap, overwrite)
    page.write(read_results(results), imagery, title)
    return Path(output)
