"""An overview gives the share of an area's tiles with each tag and layer, its main themes, and a few sentences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
import shapely.geometry
from scipy.cluster.vq import kmeans2, vq

from sdrsic.formats.things import most_specific
from sdrsic.indexing.index import Index
from sdrsic.indexing.layers import saved_layers
from sdrsic.results.rows import Row
from sdrsic.runtime.errors import SdrsicError, plural

PRESENT = 0.5  # the probability from which a tile counts as having a tag or being in a layer
THEMES, TILES_A_THEME = 6, 15  # the most themes, and the fewest tiles for each
CLUSTERED = 20_000  # the most tiles from which the themes are found
NAMED = 3  # the tags in a theme's name, and the themes in a sentence
COMMON, RARE = 0.5, 0.02  # the shares from which a sentence calls a tag common, and mentions it at all


class Overview:
    """This finds an index's tags, layers and themes once, and then sums them up for any set of its rows."""

    def __init__(self, index: Index) -> None:
        self._index, self._dates = index, index.column("date")
        self._tags = {name: index.tag(name) >= PRESENT for name in index.manifest.tags}
        self._layers = {name: own >= PRESENT for name, own in saved_layers(index).items()}
        self._themes = self._find_themes()

    def _find_themes(self) -> np.ndarray:
        """Return the name of each row's theme. Themes are k-means clusters of the embeddings."""
        index, everything = self._index, np.arange(len(self._index))
        sample = index.embeddings(everything[:: 1 + len(index) // CLUSTERED])
        count = int(np.clip(len(np.unique(sample, axis=0)) // TILES_A_THEME, 1, THEMES))
        centres, _ = kmeans2(sample, count, minit="++", seed=0)
        blocks = np.array_split(everything, 1 + len(index) // CLUSTERED)
        clusters, distances = map(
            np.concatenate, zip(*(vq(index.embeddings(block), centres) for block in blocks), strict=True)
        )
        names = np.empty(len(index), object)
        for cluster in np.unique(clusters):
            members = np.flatnonzero(clusters == cluster)
            names[members] = self._name(members) or index.rows([members[distances[members].argmin()]])[0]["caption"]
        return names

    def _name(self, members: np.ndarray) -> str:
        """Name a theme by the tags that most of its tiles have, and that set it furthest apart from the whole."""
        shares = {name: has[members].mean() for name, has in self._tags.items()}
        usual = most_specific(name for name, share in shares.items() if share >= COMMON)
        telling = sorted(usual, key=lambda name: self._tags[name].mean() / 2 - shares[name])[:NAMED]
        return _listed(sorted(telling, key=list(self._tags).index))

    def of(self, numbers: np.ndarray) -> dict[str, Any]:
        """Return the figures and the sentences for some rows."""
        themes = Counter(self._themes[numbers]).most_common()
        figures = {
            "tiles": len(numbers),
            "dates": sorted(set(self._dates[numbers]) - {None}),
            "tags": {name: share for name, share in _shares(self._tags, numbers).items() if share},
            "layers": _shares(self._layers, numbers),
            "themes": {name: round(count / len(numbers), 4) for name, count in themes},
        }
        return figures | {"summary": summary_of(figures)}

    def by_zone(self, zones: Sequence[Row]) -> list[Row]:
        """Return each zone with the figures of the tiles whose centres lie in it. Its own columns come first."""
        west, south, east, north = self._index.bounds.T
        if np.isnan(west).all():
            raise SdrsicError(f"Nothing in {self._index.folder} has a place on the map. Leave out --by.")
        if not all("Polygon" in getattr(_shape(zone), "geom_type", "") for zone in zones) or not zones:
            raise SdrsicError(
                "--by should be a layer in which every row is a polygon, such as a GeoPackage of districts."
            )
        longitudes = (west + east) / 2
        for number in np.flatnonzero(east - west > 180):  # a tile that is cut in two at 180 degrees
            longitudes[number] = self._index.shapes(np.array([number]))[0].representative_point().x
        centres, rows = shapely.STRtree(shapely.points(longitudes, (south + north) / 2)), []
        for zone in zones:
            inside = np.sort(centres.query(shapely.make_valid(_shape(zone)), "covers"))
            figures = self.of(inside)
            rows.append({f"zone {name}" if name in figures else name: own for name, own in zone.items()} | figures)
        return rows


def _shape(zone: Row) -> Any:
    geometry = zone.get("geometry")
    if isinstance(geometry, str):
        return shapely.from_wkt(geometry, on_invalid="ignore")
    return shapely.geometry.shape(geometry) if geometry else None


def _shares(masks: Mapping[str, np.ndarray], numbers: np.ndarray) -> dict[str, float]:
    shares = {name: round(float(has[numbers].mean()), 4) for name, has in masks.items() if len(numbers)}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def summary_of(figures: Mapping[str, Any]) -> str:
    """Return a few sentences that say nothing but these figures."""
    tiles, dates, tags = figures["tiles"], figures["dates"], figures["tags"]
    if not tiles:
        return "No tile lies here."
    when = f" from {dates[0]}" + (f" to {dates[-1]}" if len(dates) > 1 else "") if dates else ""
    sentences = [f"The area has {plural(tiles, 'tile')}{when}."]
    common = most_specific(name for name, share in tags.items() if share >= COMMON)
    others = most_specific(name for name, share in tags.items() if RARE <= share < COMMON)
    for opening, names in (("Most tiles show", common), ("Some show", others[:8])):
        if names:
            sentences.append(f"{opening} {_listed([f'{name} ({tags[name]:.0%})' for name in names])}.")
    if len(figures["themes"]) > 1:
        themes = [f"{name} ({share:.0%})" for name, share in list(figures["themes"].items())[:NAMED]]
        sentences.append(f"The main themes are: {'; '.join(themes)}.")
    sentences += [f'The layer "{name}" holds {share:.0%} of the tiles.' for name, share in figures["layers"].items()]
    return " ".join(sentences)


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
