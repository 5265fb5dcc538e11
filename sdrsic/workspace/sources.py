"""Bringing a user's dataset or corpus into the grid."""

from collections import Counter
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.core.params import PARAMS, param
from sdrsic.datasets.folder import read_dataset
from sdrsic.datasets.tables import SPLITS
from sdrsic.grid import DEMO_CORPUS, DEMO_DATASET, Grid, check_name
from sdrsic.paths import RAW
from sdrsic.summarizer.corpus import find_corpus, read_pairs
from sdrsic.workspace.edit import edit_yaml, refill
from sdrsic.workspace.links import link


def require_free_name(name: str, corpus: bool) -> None:
    grid = Grid.of(param("grid"))
    try:
        check_name(name)
    except ValueError as error:
        raise SdrsicError(f"{name!r} cannot be used: {error}.") from None
    if name in (DEMO_DATASET, DEMO_CORPUS, *(grid.datasets if corpus else grid.corpora)):
        raise SdrsicError(f"The name {name} is taken. Choose another.")


def add_source(name: str, path: Path, corpus: bool) -> str:
    """Check the folder, link it and list it; the first real one replaces the demo. Returns what it holds."""
    require_free_name(name, corpus)
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give the folder that holds the {'corpus' if corpus else 'dataset'}.")
    folder = path if path.is_dir() else path.parent
    if Path.cwd().is_relative_to(folder.resolve()):
        raise SdrsicError(f"{folder} contains this workspace. Give a folder that holds only the data.")

    holds = _describe_corpus(folder) if corpus else _describe_dataset(folder)
    link(Path(), RAW / name, folder)
    section, demo = ("corpora", DEMO_CORPUS) if corpus else ("datasets", DEMO_DATASET)
    with edit_yaml(PARAMS) as params:
        listed, generated = params["grid"][section], params.get("demo") or []
        refill(listed, [other for other in dict.fromkeys([*listed, name]) if other != demo])
        if demo in generated:
            generated.remove(demo)
    return holds


def _describe_dataset(folder: Path) -> str:
    entries, _ = read_dataset(folder)
    counts = Counter(entry.split for entry in entries)
    splits = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS)
    return f"{len(entries):,} images ({splits}) with {sum(len(entry.captions) for entry in entries):,} captions"


def _describe_corpus(folder: Path) -> str:
    counts = {split: sum(1 for _ in read_pairs(files)) for split, files in find_corpus(folder).items()}
    return f"{counts['train']:,} training and {counts['val']:,} validation pairs"
