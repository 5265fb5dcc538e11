"""Hashes, kept in git, of the report's cached inputs.

DVC cannot list a matrix's outputs as dependencies, and a folder of them is incomplete after a partial pull. So the
report depends on metrics/, where a stamp changes whenever one of those inputs does.
"""

from pathlib import Path

from sdrsic.core.files import sha256, write_json
from sdrsic.paths import METRICS


def write_stamp(name: str, *files: Path) -> None:
    write_json(METRICS / "stamps" / f"{name}.json", {file.as_posix(): sha256(file) for file in files})
