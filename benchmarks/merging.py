"""Measure what fewer tokens cost SigLIP 2 on tiles that people have labelled, and write metrics/merging.json.

The tokens are made fewer by a smaller input or by merging them (Bolya et al. 2023). The same passes compare two ways of
pooling a cell of the grid: the mean of its patches, and the encoder's own attention head.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from benchmarks.labelled import Labelled, ucm_tags, vhr_tiles
from benchmarks.machine import describe_machine, rounded
from sdrsic.encoders.blocks import DEFAULTS
from sdrsic.encoders.siglip import ImageTower, TorchBlocks
from sdrsic.encoders.text import TextTower
from sdrsic.encoders.weights import find_model
from sdrsic.runtime.devices import keep_freed_memory
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import counted
from sdrsic.workspace.paths import METRICS

SIGLIP = {
    "encoder": "transformers",
    "weights": "google/siglip2-base-patch16-224",
    "revision": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}
SETTINGS = {  # the input's side in pixels, and how many tokens each block merges away
    "whole": (224, [0] * 12),
    "176 pixels": (176, [0] * 12),
    "160 pixels": (160, [0] * 12),
    "merging in every block": (224, [13] * 12),
    "192 pixels, merging in later blocks": (192, [0, 0, 0, 24, 16, 12, 8, 8, 8, 0, 0, 0]),
}
IMAGES, GRID, FOLDS, BATCH = 400, 4, 5, 8  # IMAGES is for each dataset

Features = dict[str, Tensor]


class MergingBlocks(TorchBlocks):
    """Blocks that merge tokens between attention and the MLP. In the end each patch gets the token that it joined."""

    counts: Sequence[int]

    def run(self, x: Tensor, depth: int, done: int = 0) -> Tensor:
        assert not done
        sizes, places = x.new_ones(x.shape[:2]), torch.arange(x.shape[1]).expand(len(x), -1)
        for number, count in enumerate(self.counts[:depth]):
            block = f"encoder.layers.{number}"
            normalised = self.norm(x, f"{block}.layer_norm1")
            q, k, v = (self.linear(normalised, f"{block}.self_attn.{part}_proj") for part in "qkv")
            proportional = sizes.log()[:, None, None] if any(self.counts[:number]) else None
            x = x + self.linear(self.attend(q, k, v, proportional), f"{block}.self_attn.out_proj")
            if count:
                moved = _destinations(k.unflatten(2, (self.heads, -1)).mean(2), count)
                shares = F.one_hot(moved).mT * sizes[:, None]
                sizes, places = shares.sum(2), moved.gather(1, places)
                x = shares / sizes[..., None] @ x
            x = x + self.mlp(self.norm(x, f"{block}.layer_norm2"), f"{block}.mlp")
        return x.take_along_dim(places[..., None], 1)


def _destinations(keys: Tensor, count: int) -> Tensor:
    """Return each token's new place. The ``count`` even tokens that are most like an odd one go into that one."""
    keys = F.normalize(keys, dim=2)
    likeness, partners = (keys[:, ::2] @ keys[:, 1::2].mT).max(2)
    ranks = likeness.argsort(dim=1, descending=True, stable=True).argsort(1)
    kept, places = ranks.shape[1] - count, ranks.new_empty(keys.shape[:2])
    places[:, ::2] = torch.where(ranks < count, kept + partners, ranks - count)
    places[:, 1::2] = kept + torch.arange(keys.shape[1] // 2)
    return places


def encoder_of(size: int, counts: Sequence[int]) -> Callable[[Sequence[Image.Image]], Features]:
    file = find_model(SIGLIP["weights"], SIGLIP["revision"], ())
    state = {name.removeprefix("vision_model."): value for name, value in load_file(file).items()}
    blocks = MergingBlocks(state, DEFAULTS, file.parent)
    blocks.counts = counts
    tower = ImageTower(blocks, size, GRID)

    def encode(pictures: Sequence[Image.Image]) -> Features:
        pixels = torch.tensor(np.array([one.resize((size, size), Image.Resampling.BILINEAR) for one in pictures]))
        patches = tower.patches((pixels / 127.5 - 1).permute(0, 3, 1, 2))
        pooled, square = tower.pool(patches), patches.mT.unflatten(2, (tower.side, -1))
        means = F.adaptive_avg_pool2d(square, GRID).flatten(2).mT
        return {"summary": pooled[:, 0], "mean": patches.mean(1), "mean_cells": means, "head_cells": pooled[:, 1:]}

    return encode


def features_of(name: str, pictures: Sequence[Image.Image], cache: Path) -> Features:
    if not (file := cache / f"{name}.npz").exists():
        encode = encoder_of(*SETTINGS[name])
        parts = [encode(pictures[start : start + BATCH]) for start in counted(name, range(0, len(pictures), BATCH))]
        np.savez(
            file, allow_pickle=False, **{kind: torch.cat([part[kind] for part in parts]).numpy() for kind in parts[0]}
        )
    with np.load(file) as stored:
        return {kind: torch.tensor(stored[kind]) for kind in ("summary", "mean", "mean_cells", "head_cells")}


def speeds(pictures: Sequence[Image.Image], rounds: int = 3) -> dict[str, float]:
    """Return how many times as fast as the whole encoder each setting is, by processor time. They take turns."""
    encoders = {name: encoder_of(*own) for name, own in SETTINGS.items()}
    seconds = {name: list[float]() for name in SETTINGS}
    for _ in range(rounds):
        for name, encode in encoders.items():
            start = time.process_time()
            encode(pictures[:4])
            seconds[name].append(time.process_time() - start)
    return {name: float(np.median(np.divide(seconds["whole"], own))) for name, own in seconds.items()}


def precisions(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each thing's average precision, out of 100. Tiles whose label is NaN are left out."""
    ranked = np.take_along_axis(labels, (-scores).argsort(0), 0)
    hits, seen = ranked == 1, (~np.isnan(ranked)).cumsum(0).clip(1)
    return 100 * (hits * hits.cumsum(0) / seen).sum(0) / np.where(hits.any(0), hits.sum(0), np.nan)


def held_out(data: Labelled, predict: Callable[[Tensor], Tensor], repeats: int) -> Tensor:
    """Average the predictions for each picture of fits that saw no picture of its image. ``predict`` gets a mask."""
    total = torch.zeros(())
    for seed in range(repeats):
        folds = torch.tensor(np.random.default_rng(seed).permutation(data.groups.max() + 1)[data.groups] % FOLDS)
        for fold in range(FOLDS):
            total = total + predict(folds != fold) * (folds == fold)[:, None]
    return total / repeats


def standard(x: Tensor) -> Tensor:
    centred = x - x.flatten(0, -2).mean(0)
    return centred / centred.square().sum(-1).mean().sqrt()


def ridge(x: Tensor, targets: Tensor, data: Labelled) -> Tensor:
    kernel = x @ x.T

    def predict(train: Tensor) -> Tensor:
        mean, penalty = targets[train].mean(0), torch.eye(int(train.sum()))
        return kernel[:, train] @ torch.linalg.solve(kernel[train][:, train] + penalty, targets[train] - mean) + mean

    return held_out(data, predict, 3)


def with_best_cell(x: Tensor, cells: Tensor, data: Labelled) -> Tensor:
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


def readings(own: Features, whole: Features, words: Tensor, data: Labelled) -> dict[str, np.ndarray]:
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


def loss_interval(own: np.ndarray, whole: np.ndarray, data: Labelled) -> dict[str, float]:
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
    datasets = {"ucm": ucm_tags(args.ucm, args.tags, IMAGES), "vhr": vhr_tiles(args.vhr, IMAGES)}
    pictures = [picture for data in datasets.values() for picture in data.pictures]
    features = {name: features_of(name, pictures, args.cache) for name in SETTINGS}
    figures: dict[str, dict[str, object]] = {name: {"speed": speed} for name, speed in speeds(pictures).items()}
    tower = TextTower.of(SIGLIP)
    assert tower
    for place, (dataset, data) in enumerate(datasets.items()):
        rows, words = slice(place * IMAGES, (place + 1) * IMAGES), torch.tensor(tower.vectors(data.things))
        own = {name: {kind: values[rows] for kind, values in found.items()} for name, found in features.items()}
        scores = {name: readings(own[name], own["whole"], words, data) for name in SETTINGS}
        for name, found in scores.items():
            each = {reading: precisions(values, data.labels) for reading, values in found.items()}
            figures[name][dataset] = {reading: float(values.mean()) for reading, values in each.items()} | {
                "linear_loss": loss_interval(found["linear"], scores["whole"]["linear"], data),
                "linear_by_thing": dict(zip(data.things, each["linear"].tolist(), strict=True)),
            }
    write_json(
        METRICS / "merging.json", rounded({"machine": describe_machine(), "images": IMAGES, "settings": figures})
    )


if __name__ == "__main__":
    main()
