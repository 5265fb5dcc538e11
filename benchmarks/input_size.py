"""Measure what a smaller input costs SigLIP 2 on tiles that people have labelled, and write metrics/input_size.json.

It also compares two ways of pooling a cell of the grid: the mean of its patches, and the encoder's own attention head.
The file's rows for other settings are kept.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from benchmarks.labelled import VHR_THINGS, ucm_labels, vhr_boxes, vhr_labels
from benchmarks.machine import describe_machine, rounded
from benchmarks.ranking import average_precision
from sdrsic.data.captions.annotations import read_annotations
from sdrsic.encoders.blocks import DEFAULTS
from sdrsic.encoders.siglip import ImageTower, TorchBlocks
from sdrsic.encoders.text import TextTower
from sdrsic.encoders.weights import find_model
from sdrsic.runtime.devices import keep_freed_memory
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.progress import counted
from sdrsic.workspace.paths import METRICS

SIGLIP = {
    "encoder": "transformers",
    "weights": "google/siglip2-base-patch16-224",
    "revision": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}
FIGURES = METRICS / "input_size.json"
SIZES = {"whole": 224, "176 pixels": 176, "160 pixels": 160}
IMAGES, GRID, FOLDS, BATCH = 400, 4, 5, 8  # IMAGES is for each dataset
TILE = 256  # the side in pixels of a tile that is cut from NWPU VHR-10

Features = dict[str, Tensor]


class Sample(NamedTuple):
    """A sample holds N pictures, and says which of K things each one shows."""

    pictures: list[Image.Image]
    things: list[str]
    labels: np.ndarray  # (N, K): 1 or 0, or NaN where a tile holds only a small part of the thing
    groups: np.ndarray  # (N,): the image that each picture was cut from


def ucm_sample(folder: Path, tags: Path) -> Sample:
    """Take evenly spaced images of UCM's training split."""
    entries = [entry for entry in read_annotations(folder / "dataset.json") if entry.split == "train"]
    numbers = np.sort([int(Path(entry.name).stem) for entry in entries])
    numbers = numbers[np.linspace(0, len(numbers) - 1, IMAGES).astype(int)]
    files = [folder / "imgs" / f"{number}.tif" for number in numbers]
    labels = ucm_labels(tags, files)
    pictures = [Image.open(file).convert("RGB") for file in files]
    return Sample(pictures, list(labels), np.column_stack(list(labels.values())), numbers)


def vhr_sample(folder: Path) -> Sample:
    """Cut tiles from NWPU VHR-10 at random, the same number around each kind of object."""
    random, pictures, labels, groups = np.random.default_rng(0), [], [], []
    boxes = {file.stem: vhr_boxes(folder, file) for file in sorted((folder / "ground_truth").glob("*.txt"))}
    for kind in range(1, len(VHR_THINGS) + 1):
        names = random.permutation([name for name, own in boxes.items() if kind in own[:, 4]])
        for name in np.resize(names, IMAGES // len(VHR_THINGS)):
            image, own = Image.open(folder / "positive_image_set" / f"{name}.jpg"), boxes[name]
            centre = random.choice(own[own[:, 4] == kind])[:4].reshape(2, 2).mean(0)
            corner = (centre - random.uniform(0.15, 0.85, 2) * TILE).clip(0, np.array(image.size) - TILE).astype(int)
            pictures.append(image.convert("RGB").crop((*corner, *(corner + TILE))))
            labels.append(vhr_labels(own, np.r_[corner, corner + TILE]))
            groups.append(int(name))
    return Sample(pictures, list(VHR_THINGS), np.array(labels), np.array(groups))


def encoder_of(size: int) -> Callable[[Sequence[Image.Image]], Features]:
    """Return SigLIP 2 in float32 for images of this size, with both kinds of cell."""
    file = find_model(SIGLIP["weights"], SIGLIP["revision"], ())
    state = {name.removeprefix("vision_model."): value for name, value in load_file(file).items()}
    tower = ImageTower(TorchBlocks(state, DEFAULTS, file.parent), size, GRID)

    def encode(pictures: Sequence[Image.Image]) -> Features:
        pixels = torch.tensor(np.array([one.resize((size, size), Image.Resampling.BILINEAR) for one in pictures]))
        patches = tower.patches((pixels / 127.5 - 1).permute(0, 3, 1, 2))
        pooled, square = tower.pool(patches), patches.mT.unflatten(2, (tower.side, -1))
        means = F.adaptive_avg_pool2d(square, GRID).flatten(2).mT
        return {"summary": pooled[:, 0], "mean": patches.mean(1), "mean_cells": means, "head_cells": pooled[:, 1:]}

    return encode


def features_of(name: str, pictures: Sequence[Image.Image], cache: Path) -> Features:
    if not (file := cache / f"{name}.npz").exists():
        encode = encoder_of(SIZES[name])
        parts = [encode(pictures[start : start + BATCH]) for start in counted(name, range(0, len(pictures), BATCH))]
        np.savez(
            file, allow_pickle=False, **{kind: torch.cat([part[kind] for part in parts]).numpy() for kind in parts[0]}
        )
    with np.load(file) as stored:
        return {kind: torch.tensor(stored[kind]) for kind in ("summary", "mean", "mean_cells", "head_cells")}


def speeds(pictures: Sequence[Image.Image], rounds: int = 3) -> dict[str, float]:
    """Return how many times as fast as the whole encoder each size is, by processor time. They are timed in turns."""
    encoders = {name: encoder_of(size) for name, size in SIZES.items()}
    seconds = {name: list[float]() for name in SIZES}
    for _ in range(rounds):
        for name, encode in encoders.items():
            start = time.process_time()
            encode(pictures[:4])
            seconds[name].append(time.process_time() - start)
    return {name: float(np.median(np.divide(seconds["whole"], own))) for name, own in seconds.items()}


def precisions(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each thing's average precision, out of 100. Tiles whose label is NaN are left out."""
    return 100 * np.array(list(map(average_precision, scores.T, labels.T)))


def held_out(data: Sample, predict: Callable[[Tensor], Tensor], repeats: int) -> Tensor:
    """Cross-validate, so that no picture is predicted by a fit that saw any part of its image.

    ``predict`` fits on the pictures of a mask, and returns its predictions for all the pictures.
    """
    total = torch.zeros(())
    for seed in range(repeats):
        folds = torch.tensor(np.random.default_rng(seed).permutation(data.groups.max() + 1)[data.groups] % FOLDS)
        for fold in range(FOLDS):
            total = total + predict(folds != fold) * (folds == fold)[:, None]
    return total / repeats


def standard(x: Tensor) -> Tensor:
    centred = x - x.flatten(0, -2).mean(0)
    return centred / centred.square().sum(-1).mean().sqrt()


def ridge(x: Tensor, targets: Tensor, data: Sample) -> Tensor:
    kernel = x @ x.T

    def predict(train: Tensor) -> Tensor:
        mean, penalty = targets[train].mean(0), torch.eye(int(train.sum()))
        return kernel[:, train] @ torch.linalg.solve(kernel[train][:, train] + penalty, targets[train] - mean) + mean

    return held_out(data, predict, 3)


def with_best_cell(x: Tensor, cells: Tensor, data: Sample) -> Tensor:
    """Fit a logistic regression on the pooled features plus the maximum of one over the cells."""
    labels = torch.tensor(data.labels, dtype=torch.float32)

    def predict(train: Tensor) -> Tensor:
        own, known = (x[train], cells[train]), ~labels[train].isnan()
        weights = [torch.zeros(part.shape[-1], labels.shape[1], requires_grad=True) for part in own]
        bias = labels[train].nanmean(0).logit(1e-3).requires_grad_()
        optimizer = torch.optim.Adam([*weights, bias], 0.05)
        for _ in range(50):
            logits = own[0] @ weights[0] + (own[1] @ weights[1]).amax(1) + bias
            loss = F.binary_cross_entropy_with_logits(logits[known], labels[train][known], reduction="sum")
            optimizer.zero_grad()
            (loss + 0.02 * sum(weight.square().sum() for weight in weights)).backward()
            optimizer.step()
        return (x @ weights[0] + (cells @ weights[1]).amax(1) + bias).detach()

    return held_out(data, predict, 1)


def readings(own: Features, whole: Features, words: Tensor, data: Sample) -> dict[str, np.ndarray]:
    """Return the scores (N, K) that each way of reading the features gives."""
    pooled = torch.cat([standard(own["summary"]), standard(own["mean"])], 1)
    corrected = own["summary"] + ridge(pooled, whole["summary"] - own["summary"], data)
    scores = {
        "linear": ridge(pooled, torch.tensor(data.labels, dtype=torch.float32).nan_to_num(0.5), data),
        "words": F.normalize(own["summary"]) @ words.T,
        "words_corrected": F.normalize(corrected) @ words.T,
    }
    for kind in ("mean_cells", "head_cells"):
        scores[f"linear_{kind}"] = with_best_cell(pooled, standard(own[kind]), data)
        scores[f"words_{kind}"] = (F.normalize(own[kind], dim=2) @ words.T).amax(1)
    return {name: values.numpy() for name, values in scores.items()}


def loss_interval(own: np.ndarray, whole: np.ndarray, data: Sample) -> dict[str, float]:
    """Return a 95% interval of the mAP that a setting loses, by resampling the images."""
    random, images = np.random.default_rng(0), [np.flatnonzero(data.groups == one) for one in np.unique(data.groups)]
    draws = (np.concatenate([images[n] for n in random.integers(len(images), size=len(images))]) for _ in range(500))
    losses = [np.nanmean(precisions(whole[r], data.labels[r]) - precisions(own[r], data.labels[r])) for r in draws]
    return dict(zip(("low", "high"), np.percentile(losses, [2.5, 97.5]).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucm", type=Path, help="UCM's folder, with dataset.json and imgs/")
    parser.add_argument("tags", type=Path, help="the table of UCM's 17 tags")
    parser.add_argument("vhr", type=Path, help="NWPU VHR-10's folder")
    parser.add_argument("cache", type=Path, help="a folder that keeps each setting's features for a later run")
    args = parser.parse_args()
    keep_freed_memory()
    args.cache.mkdir(parents=True, exist_ok=True)
    datasets = {"ucm": ucm_sample(args.ucm, args.tags), "vhr": vhr_sample(args.vhr)}
    pictures = [picture for data in datasets.values() for picture in data.pictures]
    features = {name: features_of(name, pictures, args.cache) for name in SIZES}
    figures: dict[str, dict[str, object]] = {name: {"speed": speed} for name, speed in speeds(pictures).items()}
    tower = TextTower.of(SIGLIP)
    assert tower
    for place, (dataset, data) in enumerate(datasets.items()):
        rows, words = slice(place * IMAGES, (place + 1) * IMAGES), torch.tensor(tower.vectors(data.things))
        own = {name: {kind: values[rows] for kind, values in found.items()} for name, found in features.items()}
        scores = {name: readings(own[name], own["whole"], words, data) for name in SIZES}
        for name, found in scores.items():
            each = {reading: precisions(values, data.labels) for reading, values in found.items()}
            figures[name][dataset] = {reading: float(values.mean()) for reading, values in each.items()} | {
                "linear_loss": loss_interval(found["linear"], scores["whole"]["linear"], data),
                "linear_by_thing": dict(zip(data.things, each["linear"].tolist(), strict=True)),
            }
    earlier = read_json(FIGURES)["settings"] if FIGURES.exists() else {}
    write_json(FIGURES, rounded({"machine": describe_machine(), "images": IMAGES, "settings": earlier | figures}))


if __name__ == "__main__":
    main()
