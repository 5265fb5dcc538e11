"""Ingestion: from a user's folder it writes the image list, the splits, the captions, the imagery and the audit."""

import shutil
from pathlib import Path

from sdrsic.data.audit import audit
from sdrsic.data.captions import embedded
from sdrsic.data.captions.annotations import unpacked
from sdrsic.data.captions.entries import Problem
from sdrsic.data.dataset import Dataset, DatasetSettings, examine, split_problems
from sdrsic.formats.dataset import SPLITS, Splits, write_captions, write_image_list, write_splits
from sdrsic.imagery.images import walk
from sdrsic.imagery.sources import content_hash
from sdrsic.imagery.survey import write_imagery
from sdrsic.results.files import printable
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import sha256, write_json
from sdrsic.runtime.progress import log, say

NOTHING_UNPACKED = "nothing to unpack\n"
UNUSABLE = ("missing_images", "unreadable_images", "ambiguous_images")
LISTED = 20  # images of each kind


def unpack(source: Path, folder: Path, settings: DatasetSettings) -> str:
    """Write the images that ``source`` embeds into ``folder``, and return a text that changes whenever they do."""
    if source.resolve() == folder.resolve():  # the files that embedded them are gone, and this is all that there is
        return NOTHING_UNPACKED
    with unpacked(source, settings, folder.parent) as fresh:
        if folder.exists():
            shutil.rmtree(folder)
        if fresh == source:
            return NOTHING_UNPACKED
        fresh.rename(folder)
    return "".join(f"{sha256(source / table)}\n" for table in walk(source, embedded.SUFFIXES))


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
    write_image_list(out / "images.csv", folder, dataset.paths, content_hash)
    write_splits(out / "splits.json", splits)
    captions, tags = {one.name: one.captions for one in entries}, {one.name: one.tags for one in entries if one.tags}
    write_captions(out / "captions.json", captions, weights=dataset.weights, tags=tags)
    write_json(out / "audit.json", audit(dataset))
    log(f"{out.name}: " + ", ".join(f"{len(images):,} {split}" for split, images in splits.items()) + " images")
    return splits


def read_dataset(folder: Path, settings: DatasetSettings) -> Dataset:
    """Read a dataset, and refuse it unless every image can be read and has a split."""
    dataset = examine(folder, settings)
    bad = [problem for problem in dataset.problems if problem.kind in UNUSABLE]
    if bad and not (settings.skip_unreadable and dataset.paths):
        listed = "".join(map(_listed, bad))
        raise SdrsicError(f"{folder} has images that cannot be used.\n{listed}{_remedy(folder, dataset, bad)}")
    for problem in split_problems(dataset):
        raise SdrsicError(f"{folder}: {problem}")
    return dataset


def announce(dataset: Dataset, settings: DatasetSettings) -> None:
    """Say what was read, and everything that was left out or taken for something else."""
    annotations = dataset.annotations
    columns = f", columns {some(annotations.columns, 6)}" if annotations.columns else ""
    log(printable(f"Read {some(annotations.files)}{columns}."))
    for problem in dataset.problems:
        log(f"{'Skipping: ' if problem.kind in UNUSABLE else ''}{problem}")
    if dataset.weights:
        log(f"Keeping the {len(dataset.weights):,} images of {printable(some(list(settings.weigh)))} in training.")
    if dataset.seed is not None:
        groups = f" and each {printable(settings.group_by)}" if settings.group_by else ""
        log(f"Split the images with seed {dataset.seed}, keeping identical ones{groups} together.")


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
