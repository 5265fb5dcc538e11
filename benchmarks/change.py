"""Fit and measure `sdrsic change`. docs/change.md says where the imagery comes from.

    python -m benchmarks.change fit NAIP          writes the yardstick, from half of the pairs outside Claremont
    python -m benchmarks.change tune NAIP         sets its threshold on the other half; run it after `fit`
    python -m benchmarks.change rank NAIP OSCD    scores the ranking on Claremont and on OSCD, beside two baselines
    python -m benchmarks.change say NAIP WORK     runs the command on Claremont in WORK, and counts its true sentences

Each writes its own part of metrics/change.json.
"""

import argparse
import csv
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
from PIL import Image
from safetensors.numpy import save_file

import sdrsic
from benchmarks.machine import rounded
from benchmarks.ranking import auroc
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.imagery.pixels import PLAIN
from sdrsic.imagery.plan import COARSEST_TILE, Plan
from sdrsic.imagery.tiles import Tiling
from sdrsic.indexing.difference import FITTED, SAME, UNNAMED, Yardstick, change_of, pair_pixels, pair_tokens
from sdrsic.indexing.pairing import side_by_side
from sdrsic.runtime.devices import keep_freed_memory, pick_device
from sdrsic.runtime.params import read_yaml

ROOT = Path(__file__).parents[1]
PAIRS, VERDICTS = ROOT / "data/descriptions/changes.csv", ROOT / "metrics/change_labels.csv"
RECORD = ROOT / "metrics/change.json"
DIRECTIONS, RIDGE = 16, 0.1  # for each block; the ridge is a share of the mean variance between dates
QUIET = 0.92  # the share of the unchanged pairs that the threshold is set to call unchanged
OSCD_TILES, OSCD_CHANGED = 10, 0.02  # from each city; a tile has changed if this share of its mask has

Pair = dict[str, str]


def read_table(path: Path) -> list[Pair]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def labelled(is_test: bool) -> list[Pair]:
    return [pair for pair in read_table(PAIRS) if (pair["split"] == "test") == is_test and pair["verdict"] != "unsure"]


def registered(encoder: Encoder, dates: Sequence[Image.Image]) -> np.ndarray:
    earlier, later = (np.asarray(date.convert("RGBA")) for date in dates)
    picture = side_by_side(earlier, later)
    assert picture
    return pair_pixels(encoder, picture)


def naip_pixels(encoder: Encoder, naip: Path, pairs: Sequence[Pair]) -> np.ndarray:
    read = Plan(PLAIN.model_copy(update={"bands": [1, 2, 3]}), size=encoder.size).picture
    return np.stack([registered(encoder, [read(naip / pair[date]) for date in ("before", "after")]) for pair in pairs])


def batches(pixels: np.ndarray) -> Iterator[np.ndarray]:
    return (pixels[start : start + 4] for start in range(0, len(pixels), 4))


def naip_tokens(encoder: Encoder, naip: Path, pairs: Sequence[Pair]) -> tuple[np.ndarray, np.ndarray]:
    found = [pair_tokens(encoder, batch) for batch in batches(naip_pixels(encoder, naip, pairs))]
    tokens, covered = map(np.concatenate, zip(*found, strict=True))
    return tokens, covered


def save(stick: Yardstick) -> None:
    save_file({name: np.array(own, order="C") for name, own in stick._asdict().items()}, FITTED)


def by_size(scores: np.ndarray, pairs: Sequence[Pair]) -> dict[str, float]:
    """Return the AUROC against the unchanged pairs of all the changed ones, and of the large and the small ones."""
    sizes = np.array([pair["size"] for pair in pairs])
    kinds = {"all": sizes != "", "large": sizes == "large", "small": sizes == "small"}
    return {f"auroc_{kind}": auroc(scores[chosen], scores[sizes == ""]) for kind, chosen in kinds.items()}


def fit(encoder: Encoder, naip: Path) -> dict[str, Any]:
    """Find the directions with the most variance between places for their variance between dates.

    This is slow feature analysis (Wu et al. 2014). Most patches are unchanged, so it needs no labels.
    """
    pairs = labelled(is_test=False)[::2]
    tokens, covered = naip_tokens(encoder, naip, pairs)
    directions, usual = [], []
    for own in np.moveaxis(tokens, -2, 0):
        unit = own / np.linalg.norm(own, axis=-1, keepdims=True)
        by_position = unit.mean((0, 1))
        unit -= by_position
        unit -= unit.mean((2, 3), keepdims=True)
        places, dates = (np.cov(part.reshape(-1, part.shape[-1]).T) for part in (unit, unit[:, 0] - unit[:, 1]))
        _, vectors = scipy.linalg.eigh(places, dates + RIDGE * dates.diagonal().mean() * np.eye(len(dates)))
        directions.append(vectors[:, -DIRECTIONS:].astype(np.float32))
        usual.append(by_position @ directions[-1])
    weights = np.frombuffer(bytes.fromhex(encoder.about["weights_sha256"]), np.uint8)
    stick = Yardstick(np.stack(directions), np.concatenate(usual, -1), np.array(0.0), np.array(0.0), weights)
    stick = stick._replace(softness=np.array(np.median(np.square(stick.vectors(tokens, covered)).sum((1, -1)))))
    save(stick)
    return {"pairs": len(pairs)}


def tune(encoder: Encoder, naip: Path) -> dict[str, Any]:
    """Set the threshold on the pairs that `fit` left out, since those that it saw look more alike than they are."""
    pairs, stick = labelled(is_test=False)[1::2], Yardstick.load()
    tokens, covered = naip_tokens(encoder, naip, pairs)
    scores = np.array(list(map(change_of, stick.distances(tokens, covered))))
    threshold = np.quantile(scores[[pair["verdict"] == "same" for pair in pairs]], QUIET).round(2)
    save(stick._replace(threshold=threshold))

    plain = tokens[..., -1, :] - tokens[..., -1, :].mean((2, 3), keepdims=True)
    plain /= plain.std((2, 3), keepdims=True)
    windows = np.lib.stride_tricks.sliding_window_view(np.square(plain[:, 0] - plain[:, 1]).mean(-1), (3, 3), (1, 2))
    return {
        "pairs": len(pairs),
        "threshold": float(threshold),
        "change": by_size(scores, pairs),
        "plain_patches": by_size(windows.mean((3, 4)).max((1, 2)), pairs),
    }


def scores_of(encoder: Encoder, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """Score registered pairs by the command's measure, by their embeddings, and by their standardised pixels."""
    stick, colours = Yardstick.load(), pixels[..., :3]
    change = [change_of(own) for batch in batches(pixels) for own in stick.distances(*pair_tokens(encoder, batch))]
    rows = np.concatenate([encoder.encode(np.concatenate(batch)) for batch in batches(colours)])
    embeddings = rows[:, : encoder.width // 2] / np.linalg.norm(rows[:, : encoder.width // 2], axis=1, keepdims=True)
    standard = (colours - colours.mean((2, 3), keepdims=True)) / (colours.std((2, 3), keepdims=True) + 1)
    side = len(stick.usual)
    apart = np.abs(standard[:, 0] - standard[:, 1]).reshape(len(pixels), side, encoder.size // side, side, -1)
    return {
        "change": np.array(change),
        "whole_tile": 1 - (embeddings[::2] * embeddings[1::2]).sum(1),
        "pixels": np.array(list(map(change_of, apart.mean((2, 4))))),  # pooled by patch, as `change` is
    }


def oscd_tiles(encoder: Encoder, oscd: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return tiles from all over each city, of the size that the command gives 10 m pixels, and which have changed."""
    pixels, changed = [], []
    for file in sorted(oscd.glob("*Labels/*/cm/cm.png")):
        dates = [Image.open(path) for path in sorted(oscd.glob(f"*Images/{file.parts[-3]}/pair/img?.png"))]
        mask = Image.open(file).convert("L")
        for x, y, width, height in next(Tiling(*mask.size, COARSEST_TILE).scattered(OSCD_TILES)):
            window = x, y, x + width, y + height
            if not 0 < (share := np.mean(np.asarray(mask.crop(window)) > 127)) < OSCD_CHANGED:
                pixels.append(registered(encoder, [date.crop(window) for date in dates]))
                changed.append(share > 0)
    return np.stack(pixels), np.array(changed)


def rank(encoder: Encoder, naip: Path, oscd: Path) -> dict[str, Any]:
    pairs = labelled(is_test=True)
    sizes = np.array([pair["size"] for pair in pairs])
    claremont: dict[str, Any] = {"pairs": {size or "same": int((sizes == size).sum()) for size in sorted(set(sizes))}}
    for name, scores in scores_of(encoder, naip_pixels(encoder, naip, pairs)).items():
        top = sizes[np.argsort(-scores, kind="stable")[:10]]
        counts = {"top_ten_changed": int((top != "").sum()), "top_ten_large": int((top == "large").sum())}
        claremont[name] = by_size(scores, pairs) | counts
    pixels, changed = oscd_tiles(encoder, oscd)
    found = {name: auroc(scores[changed], scores[~changed]) for name, scores in scores_of(encoder, pixels).items()}
    return {"claremont": claremont, "oscd": {"tiles": len(changed), "changed": int(changed.sum()), "auroc": found}}


def say(naip: Path, work: Path) -> dict[str, Any]:
    """Count the command's sentences. One that names something is true only if the verdicts say so of those words."""
    pairs = {Path(pair["after"]).name: pair for pair in labelled(is_test=True)}
    for date in ("before", "after"):
        (work / date).mkdir(parents=True, exist_ok=True)
        for pair in pairs.values():
            shutil.copy(naip / pair[date], work / date)
    rows = sdrsic.change(work / "before", work / "after", work / "rows.geojson")
    verdicts = {(row["after"], row["caption"]): row["true"] for row in read_table(VERDICTS)}
    counts = {
        size: dict.fromkeys(("no_change", "unnamed", "true", "false", "unjudged"), 0)
        for size in ("same", "small", "large")
    }
    for row in rows:
        pair = pairs[Path(row["after"]).name]
        judged = {"yes": "true", "no": "false", None: "unjudged"}[verdicts.get((pair["after"], row["caption"]))]
        counts[pair["size"] or "same"][{SAME: "no_change", UNNAMED: "unnamed"}.get(row["caption"], judged)] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("fit", "tune", "rank", "say"))
    parser.add_argument("folders", type=Path, nargs="+")
    asked = parser.parse_args()
    keep_freed_memory()
    if asked.part == "say":
        found = say(*asked.folders)
    else:
        settings = EncoderSettings.model_validate(read_yaml(ROOT / "params.yaml")["encoders"]["siglip2_fast"])
        parts: dict[str, Callable[..., dict[str, Any]]] = {"fit": fit, "tune": tune, "rank": rank}
        found = parts[asked.part](Encoder(settings, pick_device()), *asked.folders)
    record = json.loads(RECORD.read_text(encoding="utf-8")) if RECORD.exists() else {}
    RECORD.write_text(json.dumps(record | {asked.part: rounded(found)}, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
