"""From a user's folder to the image list, the splits, the raw captions, the imagery and the audit."""

from pathlib import Path

from sdrsic.core.files import write_json
from sdrsic.datasets.audit.findings import audit
from sdrsic.datasets.audit.text import announce
from sdrsic.datasets.settings import DatasetSettings
from sdrsic.datasets.tables import SPLITS, Splits, write_captions, write_splits
from sdrsic.datasets.usable import read_dataset
from sdrsic.imagery.listing import write_image_list
from sdrsic.imagery.survey import write_imagery
from sdrsic.runtime import say


def ingest(folder: Path, out: Path, settings: DatasetSettings | None = None) -> Splits:
    settings = settings or DatasetSettings()
    dataset = read_dataset(folder, settings)
    announce(dataset, settings)
    if dataset.seed is not None and settings.split_seed is None:
        say(f"Set `split_seed: {dataset.seed}` for this dataset in params.yaml, or new images may change the split.")
    entries = dataset.entries
    numbered = len({entry.number for entry in entries} - {None}) == len(entries)
    splits: Splits = {split: {} for split in SPLITS}
    for entry in entries:
        splits[str(entry.split)][entry.name] = entry.number if numbered and entry.number is not None else entry.name

    infos = {dataset.paths[name]: info for name, info in dataset.infos.items()}
    write_imagery(out / "imagery.json", folder, infos, settings.imagery)
    write_image_list(out / "images.csv", folder, dataset.paths)
    write_splits(out / "splits.json", splits)
    write_captions(out / "captions.json", {entry.name: entry.captions for entry in entries})
    write_json(out / "audit.json", audit(dataset))
    return splits
