"""Finding every tile that shows a thing, and saying what an area holds."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, as_paths
from sdrsic.api.indexes import open_output, write_index_rows
from sdrsic.results.rows import Row, columns_of
from sdrsic.results.writing import TABLES, Format
from sdrsic.runtime.errors import SdrsicError, plural
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.results.reading import RowSource

FIND_COLUMNS = ("image", "probability", "label", "caption", "confidence", "x", "y", "width", "height", "date", "tags")


def find(
    folder: Place,
    text: str,
    *,
    labels: "RowSource | None" = None,
    ask: int | None = None,
    min_probability: float = 0.5,
    audit: int | None = None,
    name: str | None = None,
    learn_from: Place | None = None,
    weights: Place | Sequence[Place] | None = None,
    output: Place | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Return every row of an index that shows what ``text`` says, with its ``probability``, the likeliest first.

    ``labels`` are rows with a ``label`` that is true or false, as a list, a GeoDataFrame or a file. They are added to
    the layer called ``name``, which is by default the text, and are kept with the index. ``learn_from`` is another
    index, whose layer of that name adds its labels to this one.

    With ``ask``, it returns that many unlabelled rows that are most worth labelling. With ``audit``, it returns that
    many drawn at random; label those too, and ``trust`` tells how good the layer is. The rows are also written to the
    file ``output``, or printed if that is ``"-"``.
    """
    from sdrsic.indexing.index import Index
    from sdrsic.indexing.layers import Layer, text_of
    from sdrsic.indexing.trust import describe_trust
    from sdrsic.results.reading import read_rows

    if not 0 <= min_probability <= 1:
        raise SdrsicError(f"--min-probability is {min_probability}: it should be from 0 to 1.")
    if ask is not None and audit is not None:
        raise SdrsicError("--ask chooses tiles to learn from, and --audit draws tiles at random. Give one of the two.")
    if (count := audit if ask is None else ask) is not None and count < 1:
        raise SdrsicError(f"The number of tiles to label is {count}: it should be at least 1.")
    out = open_output(output, format, overwrite, "find")
    index, title = Index(folder, weights=as_paths(weights)), name or text
    if learn_from:
        other = Index(learn_from, weights=as_paths(weights))
        layer = Layer(index, title, text_of(other, title))
        layer.adopt(other)
    else:
        layer = Layer(index, title, text)
    if labels is not None:
        layer.label_rows(read_rows(labels))
    if name:
        layer.label({})  # which saves the layer, even if it has no label yet

    if ask:
        rows = layer.rows(layer.ask(ask))
    elif audit:  # these rows have no probability, which would sway whoever labels them
        rows = [row | {"audit": True} for row in index.rows(layer.audit(audit, min_probability))]
    else:
        rows = layer.rows(layer.found(min_probability))
        if out:
            tiles, known = plural(len(index), "tile"), plural(len(layer.labels), "label")
            say(f"The layer holds {len(rows):,} of {tiles}, and has {known}.")
            trust = layer.trust(min_probability) if layer.labels else None
            say(describe_trust(trust) + ("" if trust else " To find out, label the tiles that --audit 30 gives."))
    write_index_rows(out, rows, [*FIND_COLUMNS, "audit" if audit else "spot"])
    return rows


def trust(folder: Place, name: str, *, min_probability: float = 0.5) -> dict[str, Any] | None:
    """Return a layer's ``precision`` and how many tiles it has ``missed``, or None if it has not been audited.

    Each is a dict of its ``value`` and the ``low`` and ``high`` ends of its 95% interval. ``audited`` is the sample's
    size.
    """
    from sdrsic.indexing.index import Index
    from sdrsic.indexing.layers import Layer

    return Layer(Index(folder), name).trust(min_probability)


def layers(
    folder: Place,
    *,
    forget: str | None = None,
    output: Place | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Return all the rows of an index, with a column of probabilities for each of its saved layers.

    ``forget`` names a layer to delete first, with its labels. The rows are also written to the file ``output``, or
    printed if that is ``"-"``.
    """
    from sdrsic.indexing.index import Index
    from sdrsic.indexing.layers import forget_layer, layers_table

    out, index = open_output(output, format, overwrite, "layers"), Index(folder)
    if forget is not None:
        forget_layer(index, forget)
        say(f"Deleted the layer {forget!r} and its labels.")
    rows = layers_table(index)
    write_index_rows(out, rows, [name for name in columns_of(rows) if name not in ("content", "geometry")])
    return rows


def overview(
    folder: Place,
    *,
    by: "RowSource | None" = None,
    output: Place | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any] | list[dict[str, Any]]:
    """Return what an index's area holds, or with ``by`` a list that has the same for each polygon of that layer.

    The result has the number of ``tiles`` and their ``dates``; the share of them for each of the ``tags``, ``layers``
    and ``themes``; and a ``summary`` in sentences. A polygon also keeps its own columns and its geometry. The result is
    also written to the file ``output``, or printed if that is ``"-"``.
    """
    import numpy as np

    from sdrsic.indexing.index import Index
    from sdrsic.indexing.overview import Overview
    from sdrsic.results.reading import read_records

    out = open_output(output, format, overwrite, "overview", usual=Format.TEXT)
    zones, index = None if by is None else read_records(by), Index(folder)
    whole = Overview(index)
    rows = [whole.of(np.arange(len(index)))] if zones is None else whole.by_zone(zones)
    if out and out.format == Format.TEXT:
        out.write([{"caption": _as_line(row)} for row in rows])
    elif out:
        tags = dict.fromkeys((name for row in rows for name in row["tags"]), 0.0)
        out.write([_flattened(row | {"tags": tags | row["tags"]}) for row in rows] if out.format in TABLES else rows)
    return rows[0] if zones is None else rows


def _as_line(row: Row) -> str:
    """Return the summary as one line. A zone's line begins with its first column, which is usually its name."""
    name = next(name for name in row if name != "geometry")
    return row["summary"] if name == "tiles" else f"{row[name]}: {row['summary']}"


def _flattened(row: Row) -> Row:
    """Give each tag and layer a column, by which a GIS can colour the zones."""
    shares = {f"{kind[:-1]} {name}": share for kind in ("layers", "tags") for name, share in row[kind].items()}
    plain = {"dates": " ".join(row["dates"]), "themes": json.dumps(row["themes"], ensure_ascii=False)}
    return {name: value for name, value in row.items() if name not in ("tags", "layers")} | plain | shares
