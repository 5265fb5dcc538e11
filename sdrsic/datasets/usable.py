"""What a dataset must have before anything is trained on it."""

from collections import Counter
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.folder import Dataset, examine
from sdrsic.datasets.reading.problems import Problem, noted, printable
from sdrsic.datasets.settings import DatasetSettings
from sdrsic.datasets.tables import SPLITS

UNUSABLE = ("missing_images", "unreadable_images", "ambiguous_images")
LISTED = 20  # images of each kind


def read_dataset(folder: Path, settings: DatasetSettings) -> Dataset:
    """A dataset whose every image can be read and has a split."""
    dataset = examine(folder, settings)
    bad = [problem for problem in dataset.problems if problem.kind in UNUSABLE]
    if bad and not (settings.skip_unreadable and dataset.paths):
        listed = "".join(map(_listed, bad))
        raise SdrsicError(f"{folder} has images that cannot be used.\n{listed}{_remedy(folder, dataset, bad)}")
    for problem in split_problems(dataset):
        raise SdrsicError(f"{folder}: {problem}")
    return dataset


def split_problems(dataset: Dataset) -> list[Problem]:
    counts = Counter(entry.split for entry in dataset.entries)
    if set(counts) == {None}:  # annotations alone; a split is made once there are images
        return []
    if dataset.seed is None:
        fix = "Add some; or give --split fill to take what is lacking from train, or --split new for a new split."
    elif any(entry.group for entry in dataset.entries):
        fix = f"Its {len({entry.group for entry in dataset.entries}):,} groups are too few. Group by something finer."
    else:
        fix = "Add images that differ from these, or give another --split-seed."
    loose = [entry.name for entry in dataset.entries if entry.split is None]
    problems = noted(
        "unsplit_images", loose, "{} [image has|images have] no split. Give --split fill to place [it|them]."
    )
    if empty := [split for split in SPLITS if not counts[split]]:
        problems.append(
            Problem("empty_splits", len(empty), f"No image is in the {' or '.join(empty)} split. {fix}", [])
        )
    elif counts["val"] == 1:
        fix = "Move more images to val, or give --split new." if dataset.seed is None else fix
        problems.append(Problem("small_splits", 1, f"There is one val image, whose CIDEr would always be 0. {fix}", []))
    return problems


def _listed(problem: Problem) -> str:
    shown = problem.examples[:LISTED]
    more = [f"and {problem.count - len(shown):,} more"] * (problem.count > len(shown))
    return f"{problem.message.removesuffix('.')}:\n" + "".join(f"  {printable(line)}\n" for line in shown + more)


def _remedy(folder: Path, dataset: Dataset, bad: list[Problem]) -> str:
    links = [path.name for path in folder.iterdir() if path.is_symlink() and path.is_dir()]
    why = f"{printable(links[0])} is a link, and DVC would not see edits behind it. " if links else ""
    if not dataset.paths and bad[0].kind == "missing_images":
        return f"{why}Put the images in that folder or below it, or give a folder that holds them and the annotations."
    full = " `sdrsic audit --json` lists them all." if any(problem.count > LISTED for problem in bad) else ""
    return f"{why}Mend them, or leave them out with `sdrsic add --skip-unreadable`.{full}"
