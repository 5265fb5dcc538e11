"""A journal lets a long run resume, and keeps its output a whole document while it grows.

`.FILE.journal` lies beside the output. Its first line names the job, and each further line holds one finished tile:
its file, that file's content, its number and its rows. A tile that failed has no line, so the next run tries it again.
"""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from typing import Self

from sdrsic.results.rows import Row
from sdrsic.results.writing import Output
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import exclusive, write_text
from sdrsic.runtime.progress import progress, say

FORMAT = 1
PATIENCE = 20  # the output is written again once the work since has taken this many times as long as writing it
FIX = "Give another --output, or replace it with --overwrite."

Batch = Sequence[tuple[str, int, list[Row]]]  # each tile's file, number and rows


class Journal(ExitStack):
    """This records the finished tiles of one job. They are kept on disk only if the output is a file."""

    def __init__(
        self, output: Output | None, columns: Sequence[str], job: str, overwrite: bool, rank_by: str = ""
    ) -> None:
        """``job`` is a hash of all that the rows depend on, other than the files.

        The rows keep the order of their tiles, unless ``rank_by`` names a column whose highest values come first.
        """
        super().__init__()
        self._output, self._columns, self._head = output, columns, {"format": FORMAT, "job": job}
        self._overwrite, self._rank_by, self._contents = overwrite, rank_by, dict[str, str]()
        self._tiles: dict[str, dict[int, list[Row]]] = {}
        self._path = output.path.with_name(f".{output.path.name}.journal") if output and output.path else None

    def __enter__(self) -> Self:
        if self._path and self._output:
            lock = self._path.resolve().with_suffix(".lock")
            refusal = f"Another process is writing {self._output.path}. Wait for it, or end it and run this to resume."
            self.enter_context(exclusive(lock, refusal))
            self.callback(lock.unlink, missing_ok=True)  # while it is held, so that a waiting process starts over
        return self

    def resume(
        self, files: Sequence[str], contents: Mapping[str, str], totals: Mapping[str, int]
    ) -> dict[str, Sequence[int]]:
        """Return the numbers of the tiles that are left in each readable file. ``totals`` counts those files' tiles.

        The files of an earlier run keep their places in the output, and new ones follow them.
        """
        earlier = self._read(files)
        self._tiles, self._contents = {name: {} for name in (*earlier, *files)}, dict(contents)
        for name, (content, tiles) in earlier.items():
            if self._contents.setdefault(name, content) == content:  # a file that is out of reach keeps its rows
                self._tiles[name] = tiles
        left = {
            name: [n for n in range(totals[name]) if n not in done]
            for name, done in self._tiles.items()
            if name in totals
        }
        if self._path and self._output:
            lines = [
                self._line(name, number, rows) for name, tiles in self._tiles.items() for number, rows in tiles.items()
            ]
            write_text(self._path, json.dumps(self._head | {"files": list(self._tiles)}) + "\n" + "".join(lines))
            if lines and (count := sum(map(len, left.values()))):
                say(f"{self._output.path}: resuming after {len(lines):,} of {len(lines) + count:,}")
            elif lines and len(totals) == len(files):
                say(f"{self._output.path} is already complete. --overwrite would make it again.")
        return {name: numbers for name, numbers in left.items() if numbers}

    def _read(self, files: Sequence[str]) -> dict[str, tuple[str, dict[int, list[Row]]]]:
        """Return each earlier file's content and tiles, unless the run begins anew."""
        if not (self._path and self._output and self._path.exists()) or self._overwrite:
            return {}
        records, output = [], self._output.path
        with self._path.open("rb") as lines, suppress(ValueError):  # a killed run may have cut its last line short
            for line in lines:
                records.append(json.loads(line))
        head, *tiles = records or [{}]
        gone = sorted({name for name, *_ in tiles}.difference(files))
        is_same = all(head.get(key) == value for key, value in self._head.items())
        if not (tiles and output and output.exists()):  # nothing would be lost
            if gone or not is_same:
                return {}
        elif not is_same:
            raise SdrsicError(f"{output} was made with another model or other options, and its rows would go. {FIX}")
        elif gone:
            raise SdrsicError(f"{output} has rows of other images, which would go: {some(gone)}. {FIX}")
        wanted = set(files)
        earlier = {name: ("", dict[int, list[Row]]()) for name in head["files"] if name in wanted}
        for name, content, number, rows in tiles:
            earlier[name] = content, earlier[name][1]
            earlier[name][1][number] = rows
        return earlier

    def record(self, batches: Iterable[Batch], label: str, total: int) -> list[Row]:
        """Take the batches as they finish, keep the output up to date, and return all of its rows."""
        output, prints = self._output, self._output is not None and self._path is None
        with nullcontext(lambda _: None) if prints and sys.stdout.isatty() else progress(label, total) as advance:

            def new_rows() -> Iterator[Row]:
                due = 0.0
                for batch in batches:
                    self._append(batch)
                    advance(len(batch))
                    yield from (row for *_, rows in batch for row in rows)
                    if output and not prints and (start := time.monotonic()) >= due:
                        output.write(self.rows(), self._columns)
                        due = start + PATIENCE * (time.monotonic() - start)

            if output and prints:
                output.write(new_rows(), self._columns)
            else:
                for _ in new_rows():
                    pass
        if output and not prints:
            output.write(self.rows(), self._columns)
        return self.rows()

    def _append(self, batch: Batch) -> None:
        if self._path:
            try:
                with self._path.open("a", encoding="ascii") as file:
                    file.writelines(self._line(*tile) for tile in batch)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise SdrsicError(
                    f"{self._path} cannot be written ({error.strerror}). Mend that and run this again: it will resume."
                ) from None
        for name, number, rows in batch:
            self._tiles.setdefault(name, {})[number] = rows

    def _line(self, name: str, number: int, rows: list[Row]) -> str:
        return json.dumps([name, self._contents[name], number, rows]) + "\n"

    def rows(self) -> list[Row]:
        rows = [row for tiles in self._tiles.values() for number in sorted(tiles) for row in tiles[number]]
        return sorted(rows, key=lambda row: -row[self._rank_by]) if self._rank_by else rows

    def count(self) -> tuple[int, int]:
        """Return how many tiles are finished, and how many of those were blank."""
        finished = [rows for tiles in self._tiles.values() for rows in tiles.values()]
        return len(finished), finished.count([])
