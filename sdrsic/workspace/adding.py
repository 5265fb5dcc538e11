"""This module brings in what the grid starts from: a user's datasets and corpora, and the encoders' weights."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.data.captions.annotations import unpacked
from sdrsic.data.captions.entries import is_image
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import announce, read_dataset
from sdrsic.formats.dataset import SPLITS
from sdrsic.imagery.survey import survey
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS, param, read_yaml
from sdrsic.runtime.progress import say
from sdrsic.workspace.grid import DEMO_CORPUS, DEMO_DATASET, Grid, check_name
from sdrsic.workspace.links import is_link, link, target_of
from sdrsic.workspace.params import dataset_block, edit_yaml, refill
from sdrsic.workspace.paths import RAW, UNPACKED


class Added(NamedTuple):
    size: int  # in images, or in training pairs
    holds: str  # the same in words


def _require_free_name(root: Path, name: str, corpus: bool) -> None:
    grid = Grid.read(root)
    try:
        check_name(name)
    except ValueError as error:
        raise SdrsicError(f"{name!r} cannot be used: {error}.") from None
    if name in (DEMO_DATASET, DEMO_CORPUS, *(grid.datasets if corpus else grid.corpora)):
        raise SdrsicError(f"The name {name} is taken. Choose another.")


def require_addable(root: Path, name: str, folder: Path, corpus: bool) -> None:
    """Refuse, before a download into ``folder``, a name that would fail after it or replace the user's own data."""
    _require_free_name(root, name, corpus)
    if any(place.resolve() == (root / RAW).resolve() for place in folder.absolute().parents):
        raise SdrsicError(f"{RAW} is for links to data, not for the data. Give --to another folder.")
    if (root / RAW / name).exists() and (target := target_of(root, RAW / name)) != folder.resolve():
        fix = f"remove the link {RAW / name}" if is_link(root, RAW / name) else "move that away"
        raise SdrsicError(f"{name} already stands for {target}. Choose another name with --as, or {fix}.")


def add_source(root: Path, name: str, path: Path, corpus: bool, flags: Mapping[str, Any] | None = None) -> Added:
    """Check the folder, link it and list it; the first real one replaces the demo.

    ``flags`` are changes to a dataset's block in params.yaml.
    """
    _require_free_name(root, name, corpus)
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give the folder that holds the {'corpus' if corpus else 'dataset'}.")
    folder = path if path.is_dir() else path.parent
    if root.resolve().is_relative_to(folder.resolve()):
        raise SdrsicError(f"{folder} contains this workspace. Give a folder that holds only the data.")
    if corpus and flags:
        raise SdrsicError("--corpus takes no other option: those are for datasets. Leave them out.")

    if corpus:
        added, changes = _describe_corpus(folder), None
        link(root, RAW / name, folder)
    else:
        named = {"annotations": [path.name]} if path.is_file() and not is_image(path.name) else {}
        added, changes = _link_dataset(root, name, folder, {**named, **(flags or {})})
    section, demo = ("corpora", DEMO_CORPUS) if corpus else ("datasets", DEMO_DATASET)
    with edit_yaml(root / PARAMS) as params:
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


def _link_dataset(root: Path, name: str, folder: Path, changes: dict[str, Any]) -> tuple[Added, dict[str, Any]]:
    """Refuse what ingestion would refuse. Return what the dataset holds, and ``changes`` with the split's seed."""
    blocks = read_yaml(root / PARAMS).get("datasets")
    before = (blocks.get(name) if isinstance(blocks, dict) else None) or {}
    earlier = DatasetSettings.parse(before, f"datasets.{name}").model_dump(exclude_defaults=True)
    if "imagery" in changes:
        changes["imagery"] = earlier.get("imagery", {}) | changes["imagery"]
    if kept := [key for key in earlier if key not in changes]:
        say(f"Keeping {', '.join(kept)} from datasets.{name} in {PARAMS}.")
    settings = DatasetSettings.parse(before | changes, f"datasets.{name}")

    with unpacked(folder, settings, root / UNPACKED) as place:
        dataset = read_dataset(place, settings)
        announce(dataset, settings)
        survey(place, {dataset.paths[image]: info for image, info in dataset.infos.items()}, settings.imagery)
    link(root, RAW / name, folder)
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


def fetch_weights(root: Path) -> dict[str, Path]:
    """Return the file of each network that the pipeline needs, after downloading it into a cache if need be."""
    from sdrsic.encoders.text import fetch_tokenizer
    from sdrsic.encoders.weights import EncoderSettings, find_weights, is_hub_name, read_configuration
    from sdrsic.metrics.names import parse_metrics
    from sdrsic.metrics.semantic import find_encoder

    files = {}
    for name in Grid.read(root).encoders:
        settings = EncoderSettings.parse(param("encoders", name, root=root), f"encoders.{name}")
        for place, network in enumerate(settings.networks()):
            if (local := root / network.weights).exists():
                network = network.model_copy(update={"weights": str(local)})
            block = f"{name}.join.{place - 1}" if place else name
            files[block] = find_weights(network.weights, network.revision, network.architecture)
            network.require_hash(files[block])
            read_configuration(network, files[block])
            fetch_tokenizer(network.origin())
            if is_hub_name(network.weights) and not network.revision:
                say(f"encoders.{block} follows the main branch. Pin it with `revision: {files[block].parent.name}`.")
    if "semantic" in parse_metrics(param("metrics", root=root), root):
        files["semantic"] = find_encoder()
    return files


def fetch_ready_weights() -> Path:
    """Return the file of the ready model's encoder, after downloading it if need be."""
    from sdrsic.encoders.text import fetch_tokenizer
    from sdrsic.encoders.weights import find_weights
    from sdrsic.formats.model_folder import READY, read_about

    encoder = read_about(READY)["encoder"]
    fetch_tokenizer(encoder)
    return find_weights(encoder["weights"], encoder["revision"], encoder["encoder"])
