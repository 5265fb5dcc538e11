"""A workspace's copies of images that their dataset embeds in Parquet. The dataset's link leads to the copy."""

import shutil
from pathlib import Path
from typing import Any

from sdrsic.data.annotations import unpacked
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.parquet import SUFFIXES
from sdrsic.formats.workspace import RAW
from sdrsic.imagery.images import walk
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_versioned, write_json
from sdrsic.runtime.params import param
from sdrsic.workspace.links import target_of

FORMAT = 1
UNPACKED = Path("data/unpacked")


def keep_unpacked(name: str, fresh: Path, source: Path, settings: DatasetSettings) -> Path:
    """Put a newly unpacked folder in the dataset's place, and note what it was made from."""
    record, folder = UNPACKED / f"{name}.json", UNPACKED / name
    if folder.exists():
        shutil.rmtree(folder)
    fresh.rename(folder)
    write_json(record, _origin(source.resolve(), settings))
    return folder


def refresh_unpacked(datasets: list[str]) -> None:
    """Bring in edits to the Parquet files, which a link would show by itself."""
    for name in datasets:
        record = UNPACKED / f"{name}.json"
        if not record.exists() or target_of(Path(), RAW / name) != (UNPACKED / name).resolve():
            continue
        before = read_versioned(record, FORMAT)
        source, settings = Path(before["source"]), DatasetSettings.parse(param("datasets", name), f"datasets.{name}")
        if source.is_dir() and (before != _origin(source, settings) or not (UNPACKED / name).exists()):
            with unpacked(source, settings, UNPACKED) as fresh:
                if fresh == source:
                    raise SdrsicError(f"{source} no longer embeds its images. Run `sdrsic add {name} PATH` again.")
                keep_unpacked(name, fresh, source, settings)


def _origin(source: Path, settings: DatasetSettings) -> dict[str, Any]:
    stamps = {name: (source / name).stat() for name in walk(source, SUFFIXES)}
    files = {name: [status.st_size, status.st_mtime_ns] for name, status in stamps.items()}
    chosen = settings.model_dump(include={"annotations", "image_column"})
    return {"format": FORMAT, "source": str(source), "files": files, **chosen}
