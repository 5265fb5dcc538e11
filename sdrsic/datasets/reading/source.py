"""A file that may hold annotations. Each layout is offered it in turn, and it is decoded and parsed once."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import as_split, as_text
from sdrsic.datasets.reading.options import ReadOptions
from sdrsic.datasets.reading.problems import Problem, noted, printable

MAX_BYTES = 500_000_000  # Karpathy's dataset_coco.json has under a third of this
HEAD = 1 << 16
# Western text has no three accents in a row, and none of the pairs that UTF-8 makes of an accent.
NOT_WESTERN = re.compile(rb"[\xc0-\xff][\x80-\xff]{2}|[\xc2\xc3][\x80-\xbf]")


class Source:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.problems: list[Problem] = []
        self.columns: list[str] = []  # those that were read, if it is a table
        self.hint: str | None = None  # why it is not annotations, if it comes close

    def __str__(self) -> str:
        return printable(str(self.path))

    @cached_property
    def head(self) -> str:
        """The start, decoded leniently: enough to tell annotations from a read-me or a log of any size."""
        with self.path.open("rb") as file:
            start = file.read(HEAD)
        return _plain(start.decode(self.options.encoding or json.detect_encoding(start), errors="replace"))

    @cached_property
    def text(self) -> str:
        self.require_size(self.path.stat().st_size)
        content = self.path.read_bytes()
        encoding = self.options.encoding or json.detect_encoding(content)
        try:
            return _plain(content.decode(encoding))
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
        western = encoding == "utf-8" and not self.options.encoding and not NOT_WESTERN.search(content)
        if not western or "\ufffd" in (text := content.decode("cp1252", errors="replace")):
            raise SdrsicError(
                f"{self}: line {line} is not {encoding.upper()} text. Save the file as UTF-8, or name its encoding "
                "with --encoding, such as cp1251 or gbk."
            )
        self.problems += noted("windows_1252", [self.path.name], "{} file is not UTF-8, and was read as Windows-1252.")
        return _plain(text)

    @cached_property
    def json(self) -> Any:
        """The content. That of JSON Lines, whatever the file's suffix, is a list."""
        if self.path.suffix.lower() in (".jsonl", ".ndjson") and self.text.lstrip()[:1] != "[":
            return self._json_lines()
        try:
            return json.loads(self.text, strict=False)
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError) and error.msg == "Extra data" and error.colno == 1:
                return self._json_lines()
            raise SdrsicError(f"{self} is not valid JSON: {error}. Mend it, or move it out of the folder.") from None

    def _json_lines(self) -> list[Any]:
        records = []
        for number, line in enumerate(self.text.split("\n"), 1):
            try:
                records += [json.loads(line, strict=False)] if line.strip() else []
            except (ValueError, RecursionError) as error:
                why = getattr(error, "msg", error)
                raise SdrsicError(f"{self}: line {number} is not valid JSON ({why}). Mend that line.") from None
        return records

    def require_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise SdrsicError(
                f"{self} holds {size // 10**6:,} MB, and the limit for annotations is {MAX_BYTES // 10**6} MB. "
                "Divide it into a file per split; or, if it is not the captions, name those with --annotations."
            )

    def split(self, value: object, where: str) -> str | None:
        return None if self.options.split == "new" else as_split(value, where)

    def group(self, record: Mapping[str, object]) -> str | None:
        key = self.options.group_by
        return as_text(record[key]) if key is not None and key in record else None


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
