"""What the grid starts from: a user's datasets and corpora, and the encoders' weights."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.data.annotations import unpacked
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import announce, read_dataset
from sdrsic.data.reading import is_image
from sdrsic.formats.dataset import SPLITS
from sdrsic.formats.workspace import DEMO_CORPUS, DEMO_DATASET, RAW, UNPACKED, Grid, check_name
from sdrsic.imagery.survey import survey
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS, param, read_yaml
from sdrsic.runtime.progress import say
from sdrsic.workspace.links import link
from sdrsic.workspace.params import dataset_block, edit_yaml, refill


class Added(NamedTuple):
    size: int  # in images, or in training pairs
    holds: str  # the same in words


def require_free_name(name: str, corpus: bool) -> None:
    grid = Grid.of(param("grid"))
    try:
        check_name(name)
    except ValueError as error:
        raise SdrsicError(f"{name!r} cannot be used: {error}.") from None
    if name in (DEMO_DATASET, DEMO_CORPUS, *(grid.datasets if corpus else grid.corpora)):
        raise SdrsicError(f"The name {name} is taken. Choose another.")


def add_source(name: str, path: Path, corpus: bool, flags: Mapping[str, Any] | None = None) -> Added:
    """Check the folder, link it and list it; the first real one replaces the demo.

    ``flags`` are changes to a dataset's block in params.yaml.
    """
    require_free_name(name, corpus)
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give the folder that holds the {'corpus' if corpus else 'dataset'}.")
    folder = path if path.is_dir() else path.parent
    if Path.cwd().is_relative_to(folder.resolve()):
        raise SdrsicError(f"{folder} contains this workspace. Give a folder that holds only the data.")
    if corpus and flags:
        raise SdrsicError("--corpus takes no other option: those are for datasets. Leave them out.")

    if corpus:
        added, changes = _describe_corpus(folder), None
        link(Path(), RAW / name, folder)
    else:
        named = {"annotations": [path.name]} if path.is_file() and not is_image(path.name) else {}
        added, changes = _link_dataset(name, folder, {**named, **(flags or {})})
    section, demo = ("corpora", DEMO_CORPUS) if corpus else ("datasets", DEMO_DATASET)
    with edit_yaml(PARAMS) as params:
        listed, generated = params["grid"][section], params.get("demo") or []
        refill(listed, [other for other in dict.fromkeys([*listed, name]) if other != demo])
        if demo in generated:
            generated.remove(demo)
        if changes is not None:
            block = dataset_block(params, name)
            block.update(changes)
            if changes:
                block.fa.set_block_style()
    return added


def _link_dataset(name: str, folder: Path, changes: dict[str, Any]) -> tuple[Added, dict[str, Any]]:
    """Refuse what ingestion would refuse. Returns what the dataset holds, and the changes with the split's seed."""
    blocks = read_yaml(PARAMS).get("datasets")
    before = (blocks.get(name) if isinstance(blocks, dict) else None) or {}
    earlier = DatasetSettings.parse(before, f"datasets.{name}").model_dump(exclude_defaults=True)
    if "imagery" in changes:
        changes["imagery"] = earlier.get("imagery", {}) | changes["imagery"]
    if kept := [key for key in earlier if key not in changes]:
        say(f"Keeping {', '.join(kept)} from datasets.{name} in {PARAMS}.")
    settings = DatasetSettings.parse(before | changes, f"datasets.{name}")

    with unpacked(folder, settings, UNPACKED) as place:
        dataset = read_dataset(place, settings)
        announce(dataset, settings)
        survey(place, {dataset.paths[image]: info for image, info in dataset.infos.items()}, settings.imagery)
    link(Path(), RAW / name, folder)
    if dataset.seed is not None:
        changes["split_seed"] = dataset.seed

    entries = dataset.entries
    counts, captions = Counter(entry.split for entry in entries), sum(len(entry.captions) for entry in entries)
    splits = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS)
    return Added(len(entries), f"{len(entries):,} images ({splits}) with {captions:,} captions"), changes


def _describe_corpus(folder: Path) -> Added:
    from sdrsic.training.pretraining import find_corpus, read_pairs

    counts = {split: sum(1 for _ in read_pairs(files)) for split, files in find_corpus(folder).items()}
    return Added(counts["train"], f"{counts['train']:,} training and {counts['val']:,} validation pairs")


def fetch_weights(grid: Grid) -> dict[str, Path]:
    """Each encoder's file, downloaded into a cache if need be, so that later runs need no network."""
    from sdrsic.encoders.text import fetch_tokenizer
    from sdrsic.encoders.weights import EncoderSettings, find_weights, is_hub_name, read_configuration

    files = {}
    for name in grid.encoders:
        for place, network in enumerate(EncoderSettings.parse(param("encoders", name), f"encoders.{name}").networks()):
            block = f"{name}.join.{place - 1}" if place else name
            files[block] = find_weights(network.weights, network.revision, network.architecture)
            network.require_hash(files[block])
            read_configuration(network, files[block])
            fetch_tokenizer(network.origin())
            if is_hub_name(network.weights) and not network.revision:
                say(f"encoders.{block} follows the main branch. Pin it with `revision: {files[block].parent.name}`.")
    return files


def fetch_ready_weights() -> Path:
    """The same for the ready model's encoder."""
    from sdrsic.encoders.text import fetch_tokenizer
    from sdrsic.encoders.weights import find_weights
    from sdrsic.formats.model_folder import READY, read_about

    encoder = read_about(READY)["encoder"]
    fetch_tokenizer(encoder)
    return find_weights(encoder["weights"], encoder["revision"], encoder["encoder"])
