"""Drawing results on a map."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, Scale

if TYPE_CHECKING:
    pass

MAP_BUDGET = 40.0  # megabytes


def draw_map(
    results: Place | Sequence[Mapping[str, Any]],
    output: Place,
    *,
    title: str | None = None,
    budget: float = MAP_BUDGET,
    basemap: bool | str = False,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
) -> Path:
    """Draw results over their imagery in one HTML file that works offline, and return its path. It is ``sdrsic.map``.

    ``results`` is an index, a file of captions or search results, or their rows. The imagery takes at most ``budget``
    megabytes, and is read as ``bands``, ``scale`` and ``nodata`` say: see ``load``. ``basemap`` adds an online one:
    OpenStreetMap if it is true, or the tiles at an address with ``{z}``, ``{x}`` and ``{y}``.
    """
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.maps.page import check_options, write_map
    from sdrsic.maps.results import read_results

    imagery = ImagerySettings.parse({"bands": bands, "scale": scale, "nodata": nodata}, "", Path("map()"))
    check_options(page := Path(output), budget, basemap)
    write_map(read_results(results), page, imagery, budget, basemap, title)
    return page
