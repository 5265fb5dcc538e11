"""From the paths that a user gives to the sources of imagery that they stand for."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sdrsic.imagery.images import SUFFIXES, walk
from sdrsic.imagery.sources import Source, is_url, public_name
from sdrsic.runtime.progress import say


class Found(NamedTuple):
    sources: list[Source]
    left_out: Counter[str]  # how many files were left out, for each reason
    errors: list[str]

    def say_left_out(self) -> None:
        if counts := [f"{reason} ({count:,})" for reason, count in self.left_out.most_common()]:
            say(f"Left out: {'; '.join(counts)}. To read such an image, give its own path.")


def find_imagery(paths: Iterable[str | os.PathLike[str]], skip: Iterable[str | os.PathLike[str]] = ()) -> Found:
    """Find the imagery at these paths and URLs. Files and folders in ``skip`` are passed over inside a folder."""
    found, skipped = Found([], Counter(), []), [Path(path).resolve() for path in skip]
    for given in map(os.fspath, paths):
        if is_url(given) or Path(given).is_file():
            found.sources.append(Source(given))
        elif not Path(given).exists():
            found.errors.append(
                f"{public_name(given)} does not exist. Give an image file, a folder of images, or an http(s) URL."
            )
        elif files := [Path(given, name) for name in walk(Path(given))]:
            found.sources.extend(Source(str(f)) for f in files if not any(map(f.resolve().is_relative_to, skipped)))
        else:
            found.errors.append(f"{given} holds no image. Give a folder with {', '.join(SUFFIXES)} files.")
    return found


def source_of(name: str | os.PathLike[str]) -> Source:
    """Return the source that has this name."""
    return Source(os.fspath(name))
