"""A test on another dataset is unfair if the two share images, or are read with other bands or scales."""

from pathlib import Path
from typing import Any

from sdrsic.formats.dataset import HELD_OUT, read_hashes, read_splits
from sdrsic.imagery.pixels import read_imagery
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.progress import say


def check_transfer(source: Path, target: Path, label: str, allow_seen: bool) -> dict[str, Any]:
    """Compare two ingested datasets, for the model ``label``, and refuse test images that it has learnt from.

    Return the number of such ``seen_images`` in each held-out split, and the ``notes`` that belong beside its scores.
    """
    seen, notes = _seen_images(source, target), []
    if leaked := seen["test"]:
        if not allow_seen:
            raise SdrsicError(
                f"The test split of {target.name} shares {len(leaked):,} of its images with the training split of "
                f"{source.name}: {some(leaked)}. That would inflate the scores of {label}. Remove those images from "
                "the annotations of one dataset, or add `allow_seen: true` to its entry in grid.models.transfer."
            )
        notes.append(f"{label} was trained on {len(leaked):,} of the test images, which inflates its scores.")
    if seen["val"]:
        notes.append(
            f"{label} was trained on {len(seen['val']):,} of the validation images, which inflates its scores on those."
        )
    ours, theirs = (_reading(dataset) for dataset in (target, source))
    if ours != theirs:
        notes.append(f"{label} was trained on images read with {theirs}, and is tested on images read with {ours}.")
    for note in notes:
        say(f"{target.name}: {note}")
    return {"seen_images": {split: len(names) for split, names in seen.items()}, "notes": notes}


def _seen_images(source: Path, target: Path) -> dict[str, list[str]]:
    """Return, for each held-out split of the target, the images whose files the source trains on under any name."""
    training = read_splits(source / "splits.json")["train"]
    learnt = {content for name, content in read_hashes(source / "images.csv") if name in training}
    contents, splits = dict(read_hashes(target / "images.csv")), read_splits(target / "splits.json")
    return {split: [name for name in splits[split] if contents[name] in learnt] for split in HELD_OUT}


def _reading(dataset: Path) -> str:
    """Say in words how a dataset's files become RGB pixels."""
    imagery = read_imagery(dataset / "imagery.json")
    bands = f"the bands {','.join(map(str, imagery.bands))}" if imagery.bands else "their own colours"
    if isinstance(imagery.scale, list):
        return f"{bands} and the scale {','.join(f'{limit:g}' for limit in imagery.scale)}"
    return f"{bands} and a scale for each image" if imagery.scale else bands
