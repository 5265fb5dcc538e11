"""Another system's predictions, made fit to stand beside the grid's."""

from pathlib import Path

from sdrsic.core.errors import SdrsicError, some
from sdrsic.datasets.reading.entry import Entry
from sdrsic.datasets.tables import HELD_OUT, Splits
from sdrsic.scoring.results import match_entries, read_results
from sdrsic.text.tokenizer import tokenize


def by_split(path: Path, splits: Splits, dataset: str) -> dict[str, list[dict[str, int | str]]]:
    """Tokenized results for the whole test split, and for the whole validation split if the file has any of it."""
    entries = [
        Entry(name, number, split, [name]) for split, images in splits.items() for name, number in images.items()
    ]
    given = read_results(path, {entry.name for entry in entries})
    matched = match_entries(list(given), entries, Path(dataset))
    captions = {entry.name: tokenize(text) for entry, text in zip(matched, given.values(), strict=True)}
    results = {}
    for split in HELD_OUT:
        missing = [name for name in splits[split] if name not in captions]
        if split == "val" and len(missing) == len(splits[split]):
            continue
        if missing:
            raise SdrsicError(
                f"{path} has no caption for {len(missing):,} of {dataset}'s {len(splits[split]):,} {split} images: "
                f"{some(missing)}. A row of the table needs them all; `sdrsic score` scores a part."
            )
        results[split] = [
            {"image_id": number, "file_name": name, "caption": captions[name]} for name, number in splits[split].items()
        ]
    return results
