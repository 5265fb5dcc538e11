"""From a user's folder to the image list, the splits and the raw captions."""

from pathlib import Path

from sdrsic.datasets.folder import read_dataset
from sdrsic.datasets.tables import SPLITS, Splits, write_captions, write_splits
from sdrsic.imagery.listing import write_image_list


def ingest(folder: Path, out: Path) -> Splits:
    entries, paths = read_dataset(folder)
    entries.sort(key=lambda entry: entry.name)
    numbered = len({entry.number for entry in entries} - {None}) == len(entries)
    splits: Splits = {split: {} for split in SPLITS}
    for entry in entries:
        splits[str(entry.split)][entry.name] = entry.number if numbered and entry.number is not None else entry.name

    write_image_list(out / "images.csv", folder, paths)
    write_splits(out / "splits.json", splits)
    write_captions(out / "captions.json", {entry.name: entry.captions for entry in entries})
    return splits
