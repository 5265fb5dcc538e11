"""A pooled model trains on several datasets at once. Each dataset but the run's own gets a start token of its own."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F

from sdrsic.formats.dataset import HELD_OUT, Captions, read_by_image, read_captions, write_captions, write_vocabulary
from sdrsic.formats.features import Features, write_features
from sdrsic.formats.vocabulary import Vocabulary

NEAR = 0.95  # the cosine of two images' centred features, from which one counts as a copy of the other
FEATURES = "features.h5"
CPU = torch.device("cpu")


class PooledDataset(NamedTuple):
    """This holds what a pool takes from one dataset."""

    train: Captions
    weights: dict[str, float]
    held_out: list[str]  # only the images' names: no test caption takes part
    features: Path
    tags: dict[str, list[str]] = {}  # of the training and validation images that have any

    @classmethod
    def of(cls, tokens: Path, features: Path) -> Self:
        train = tokens / "train.json"
        held_out = [name for split in HELD_OUT for name in read_captions(train.with_stem(split))]
        tags = read_by_image(train, "tags") | read_by_image(train.with_stem("val"), "tags")
        return cls(read_captions(train), read_by_image(train, "weights"), held_out, features, tags)


def near_copies(sources: Mapping[str, PooledDataset]) -> dict[str, set[str]]:
    """Return each dataset's training images that are nearly a validation or test image of any."""
    held = torch.cat(
        [Features(one.features, one.held_out, CPU)[np.arange(len(one.held_out))] for one in sources.values()]
    )
    centre, found = held.mean(0), {}
    held = F.normalize(held - centre)
    for dataset, source in sources.items():
        train = Features(source.features, list(source.train), CPU)
        nearest = torch.cat([(F.normalize(train[block] - centre) @ held.T).amax(1) for block in train.blocks()])
        found[dataset] = {name for name, cosine in zip(source.train, nearest.tolist(), strict=True) if cosine >= NEAR}
    return found


def write_pool(
    folder: Path, own: str, sources: Mapping[str, PooledDataset], val: Captions, min_count: int
) -> dict[str, int]:
    """Write the sources as one dataset with ``own``'s validation split. Return how many near copies each one lost."""
    copies = near_copies(sources)
    images = {dataset: [n for n in source.train if n not in copies[dataset]] for dataset, source in sources.items()}
    origins = {f"{dataset}/{name}": (dataset, name) for dataset, names in images.items() for name in names}
    train = {key: sources[dataset].train[name] for key, (dataset, name) in origins.items()}
    weights = {key: w for key, (dataset, name) in origins.items() if (w := sources[dataset].weights.get(name))}
    others = {key: dataset for key, (dataset, _) in origins.items() if dataset != own}
    tags = {key: marks for key, (dataset, name) in origins.items() if (marks := sources[dataset].tags.get(name))}
    write_captions(folder / "train.json", train, weights=weights, sources=others, tags=tags)
    tags = {f"{own}/{name}": marks for name, marks in sources[own].tags.items() if name in val}
    write_captions(folder / "val.json", {f"{own}/{name}": texts for name, texts in val.items()}, tags=tags)
    write_vocabulary(folder / "vocabulary.json", Vocabulary.from_texts(chain(*train.values()), min_count))

    images[own] += list(val)
    first = Features(sources[own].features, [], CPU)
    ids = [f"{dataset}/{name}" for dataset, names in images.items() for name in names]
    rows = chain.from_iterable(_rows(sources[dataset].features, names) for dataset, names in images.items())
    write_features(folder / FEATURES, first.about, (len(ids), first.width), ids, rows)
    return {dataset: len(names) for dataset, names in copies.items()}


def _rows(path: Path, names: list[str]) -> Iterator[np.ndarray]:
    layout = Features(path, [], CPU).layout
    views = [Features(path, names, CPU, layout.side > 0, view) for view in range(layout.views if names else 0)]
    for block in views[0].blocks() if views else ():
        yield torch.cat([view[block] for view in views], 1).numpy()
