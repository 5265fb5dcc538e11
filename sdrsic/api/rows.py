"""Reading and writing rows, and turning them into a GeoDataFrame."""

from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from sdrsic.results.reading import RowSource


def read(source: "RowSource") -> list[dict[str, Any]]:
    """Return the rows of a file that sdrsic wrote, or of a GeoDataFrame in any CRS, as a list of dicts.

    The file may have been saved again by a spreadsheet or a GIS. Columns that you added are kept.
    """
    from sdrsic.results.reading import read_rows

    return read_rows(source)


def write(rows: "RowSource", output: Place, *, format: str | None = None, overwrite: bool = False) -> None:
    """Write rows or a GeoDataFrame to a file, in ``format`` or else in the format that the file's suffix stands for.

    A file that this function did not write, or that was edited since, is replaced only if ``overwrite`` is true.
    """
    from sdrsic.results.writing import Output

    Output(output, format, overwrite, usual="json", command="write").write(read(rows))


def to_geodataframe(rows: "RowSource") -> "GeoDataFrame":
    """Return rows, or those of a file, as a GeoDataFrame in longitude and latitude."""
    from sdrsic.results.rows import to_geodataframe as convert

    return convert(read(rows))
