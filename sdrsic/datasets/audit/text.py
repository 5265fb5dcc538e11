"""The audit for a terminal."""

from collections.abc import Mapping
from typing import Any

from sdrsic.core.errors import some
from sdrsic.datasets.folder import Dataset
from sdrsic.datasets.reading.problems import printable
from sdrsic.datasets.settings import DatasetSettings
from sdrsic.datasets.usable import UNUSABLE
from sdrsic.runtime import say

BAR = 30  # characters


def announce(dataset: Dataset, settings: DatasetSettings) -> None:
    """Say what was read, and everything that was left out or taken for something else."""
    annotations = dataset.annotations
    columns = f", columns {some(annotations.columns, 6)}" if annotations.columns else ""
    say(printable(f"Read {some(annotations.files)}{columns}."))
    for problem in dataset.problems:
        say(f"{'Skipping: ' if problem.kind in UNUSABLE else ''}{problem}")
    if dataset.seed is not None:
        groups = f" and each {printable(settings.group_by)}" if settings.group_by else ""
        say(f"Split the images with seed {dataset.seed}, keeping identical ones{groups} together.")


def describe(audit: Mapping[str, Any]) -> list[str]:
    lengths, seed = audit["words_per_caption"], audit["split_seed"]
    splits = ", ".join(f"{count:,} {split}" for split, count in audit["splits"].items()) or "none given"
    seen = ", ".join(f"{share['percent']}% of {split} captions" for split, share in audit["seen_in_training"].items())
    facts = {
        "Annotations": some(audit["annotations"]),
        "Images": f"{audit['images']:,}, of which {audit['images_read']:,} were read",
        "Split": splits if seed is None else f"{splits}, made with seed {seed}",
        "Captions": f"{audit['captions']:,}, of which {audit['unique_captions']:,} differ",
        "Words": f"{audit['vocabulary']:,} differ",
        "Words a caption": f"{lengths['min']} to {lengths['max']}, {lengths['mean']} on average",
        "Seen in training": seen,
        **{name.capitalize(): _counts(audit[name]) for name in ("sizes", "bands")},
        "Pixel types": _counts(audit["dtypes"]),
    }
    lines = [f"{name:18}{value}" for name, value in facts.items() if value]
    lines += ["", "Images by their number of distinct captions"]
    for distinct, images in audit["distinct_captions"].items():
        lines.append(f"{distinct:>4}{images:>10,}  {'#' * round(BAR * images / audit['images'])}".rstrip())
    lines += ["", "Problems" if audit["problems"] else "No problems were found."]
    for problem in audit["problems"]:
        lines += [f"  {problem['message']}", *(f"      {example}" for example in problem["examples"][:3])]
    return list(map(printable, lines))


def _counts(counts: Mapping[str, int]) -> str:
    return some([f"{value} ({count:,})" for value, count in counts.items()], 4)
