"""Writing one layer of a GeoPackage, and leaving the rest of the file as it is.

GDAL builds the layer in a file of its own. One SQLite transaction then moves it into the user's file. So the change is
all or nothing, rasters and styles are never touched, and a GIS that has the file open sees the new rows.
"""

import hashlib
import io
import json
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from sdrsic.results.ownership import Existing, OwnedFile
from sdrsic.results.rows import to_table
from sdrsic.runtime.errors import SdrsicError, plural
from sdrsic.runtime.files import atomic

PATIENCE = 20  # seconds to wait for another program to finish its own write
PROBLEMS = {  # by the start of SQLite's name for the error
    "SQLITE_FULL": "cannot be written, since there is no room on the disk. Free some space and run this again",
    "SQLITE_IOERR": "cannot be written, since the disk is full or failing. Check the disk and run this again",
    "SQLITE_BUSY": "is being edited in another program. Save or close it there, and run this again",
    "SQLITE_READONLY": "is read-only. Give another --output",
}
NOT_A_GEOPACKAGE = "already exists, and is damaged or not a GeoPackage. Give another --output"


class OwnedLayer(OwnedFile):
    """The layer that has the name of its file: ``pools`` in ``pools.gpkg``."""

    def __init__(self, path: Path, command: str, overwrite: bool = False) -> None:
        self.layer = path.stem
        try:
            self._build([], [])
        except (DataLayerError, DataSourceError, UnicodeError, sqlite3.Error):
            raise SdrsicError(
                f"The layer is named after its file, and a GeoPackage cannot have a layer {self.layer!r}. Give "
                "--output a name that starts with a letter, and not with gpkg or sqlite_."
            ) from None
        super().__init__(path, command, overwrite)

    def existing(self) -> Existing | None:
        if self._is_new():
            return None
        with self._open() as database:
            listed = "SELECT data_type FROM gpkg_contents WHERE table_name = ? COLLATE NOCASE"
            stored = "SELECT type FROM sqlite_master WHERE name = ? COLLATE NOCASE"
            kinds = [kind for query in (listed, stored) for (kind,) in database.execute(query, [self.layer])]
            if not kinds:
                return None
            if kinds not in (["features", "table"], ["attributes", "table"]):
                raise SdrsicError(
                    f"{self.name} has a raster or another table named {self.layer!r}, which is the name that the new "
                    "layer would get. Give another --output."
                )
            digest, rows = self._digest(database)
        return Existing(digest, f"the layer {self.layer!r} of {self.name} ({plural(rows, 'row')})")

    def write(self, rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
        content, digest = self._build(rows, columns)
        if self._is_new():
            with atomic(self.path) as scratch:
                scratch.write_bytes(content)
                self.claim(digest)
            return
        with self._open() as database:
            database.execute("ATTACH ':memory:' AS new")
            database.deserialize(content, name="new")
            database.execute("BEGIN IMMEDIATE")  # from here on, nobody else can edit the layer
            self.claim(digest)
            self._drop(database)
            self._copy(database)
            database.execute("COMMIT")

    def _is_new(self) -> bool:
        return not self.path.exists() or not self.path.stat().st_size

    def _build(self, rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> tuple[bytes, str]:
        """Return a GeoPackage that holds only the layer, and the layer's hash."""
        taken = [name.lower() for name in columns]
        if twins := [name for name in columns if taken.count(name.lower()) > 1]:
            raise SdrsicError(f"A GeoPackage cannot tell the columns {' and '.join(twins)} apart. Rename one of them.")
        table, file = to_table(rows, columns, flatten=True), io.BytesIO()
        kinds = json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["geometry_types"]
        own = {
            option: next(free for n in count() if (free := name + "_" * n) not in taken)
            for option, name in (("FID", "fid"), ("GEOMETRY_NAME", "geom"))
        }
        kind = kinds[0] if len(kinds) == 1 else "Unknown"
        with warnings.catch_warnings(action="ignore"):  # GDAL warns that a file in memory has no .gpkg suffix
            pyogrio.write_arrow(table, file, self.layer, "GPKG", "geometry", kind, "EPSG:4326", layer_options=own)
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(content := file.getvalue())
            return content, self._digest(database)[0]

    def _digest(self, database: sqlite3.Connection) -> tuple[str, int]:
        """Return a hash of the layer's columns and rows, and the number of rows."""
        cursor = database.execute(f"SELECT * FROM {_quoted(self.layer)}")
        digest, rows = hashlib.sha256(ascii(cursor.description).encode()), 0
        for row in cursor:
            digest.update(ascii(row).encode())
            rows += 1
        return digest.hexdigest(), rows

    def _drop(self, database: sqlite3.Connection) -> None:
        """Remove the old layer, its spatial index, and its lines in the GeoPackage's own tables."""
        for table in _registers(database, "main"):
            where = f"FROM main.{table} WHERE table_name = ? COLLATE NOCASE"
            if table == "gpkg_geometry_columns":
                for (column,) in database.execute(f"SELECT column_name {where}", [self.layer]).fetchall():
                    database.execute(f"DROP TABLE IF EXISTS main.{_quoted(f'rtree_{self.layer}_{column}')}")
            database.execute(f"DELETE {where}", [self.layer])
        database.execute(f"DROP TABLE IF EXISTS main.{_quoted(self.layer)}")

    def _copy(self, database: sqlite3.Connection) -> None:
        """Copy the new layer with all that belongs to it. Its triggers come last, since only GDAL can run them."""
        created = dict(database.execute("SELECT name, sql FROM new.sqlite_master WHERE type = 'table'"))
        (column,) = database.execute("SELECT column_name FROM new.gpkg_geometry_columns").fetchone()
        present = _registers(database, "main")
        registers = [table for table in _registers(database, "new") if not table.startswith("gpkg_tile")]
        for table in (self.layer, f"rtree_{self.layer}_{column}", *registers):
            if table not in present:
                database.execute(created[table])
            names = ", ".join(
                _quoted(name) for (name,) in database.execute("SELECT name FROM pragma_table_info(?, 'new')", [table])
            )
            database.execute(f"INSERT INTO main.{_quoted(table)} ({names}) SELECT {names} FROM new.{_quoted(table)}")
        triggers = "SELECT sql FROM new.sqlite_master WHERE type = 'trigger' AND tbl_name = ?"
        for (trigger,) in database.execute(triggers, [self.layer]).fetchall():
            database.execute(trigger)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """Open the file, and turn SQLite's errors into plain messages. A transaction that is left open is undone."""
        try:
            with closing(sqlite3.connect(self.path, PATIENCE, isolation_level=None)) as database:
                yield database
        except sqlite3.Error as error:
            problem = PROBLEMS.get("_".join(error.sqlite_errorname.split("_")[:2]), NOT_A_GEOPACKAGE)
            raise SdrsicError(f"{self.name} {problem}.") from None


def _registers(database: sqlite3.Connection, schema: str) -> list[str]:
    """Return the GeoPackage's own tables that have lines about layers."""
    query = (
        f"SELECT t.name FROM {schema}.sqlite_master t, pragma_table_info(t.name, ?) c "
        "WHERE t.type = 'table' AND t.name GLOB 'gpkg_[a-z]*' AND c.name = 'table_name'"
    )
    return [name for (name,) in database.execute(query, [schema])]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
