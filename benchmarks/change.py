"""Fit and measure `sdrsic change`. docs/change.md says where the imagery comes from.

    python -m benchmarks.change fit NAIP          trains the detector on most of the pairs outside Claremont
    python -m benchmarks.change tune NAIP         sets its threshold on the others; run it after `fit`
    python -m benchmarks.change rank NAIP OSCD    scores the ranking on Claremont and on OSCD, beside a pixel difference
    python -m benchmarks.change embed NAIP OSCD   scores the distance between whole tiles' embeddings there
    python -m benchmarks.change say NAIP WORK     runs the command on Claremont in WORK, and counts its true sentences

Each writes its own part of metrics/change.json.
"""

import argparse
import csv
import json
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy.spatial.distance import cosine

import sdrsic
from benchmarks.change_training import Spot, train
from benchmarks.machine import rounded
from benchmarks.ranking import auroc
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.imagery.pixels import PLAIN
from sdrsic.imagery.plan import COARSEST_TILE, Plan
from sdrsic.imagery.tiles import Tiling
from sdrsic.indexing.difference import FITTED, SAME, UNNAMED, Detector, Finding
from sdrsic.indexing.pairing import SIDE, side_by_side
from sdrsic.runtime.devices import keep_freed_memory, pick_device
from sdrsic.runtime.params import read_yaml

ROOT = Path(__file__).parents[1]
PAIRS, SPOTS = ROOT / "data/descriptions/changes.csv", ROOT / "data/descriptions/change_spots.csv"
VERDICTS, RECORD = ROOT / "metrics/change_labels.csv", ROOT / "metrics/change.json"
QUIET = 0.9  # the share of the unchanged pairs that the threshold is set to call unchanged
SMALL = 160  # pixels a side, as the ready model's encoder takes them
OSCD_TILES, OSCD_CHANGED = 10, 0.02  # from each city; a tile has changed if this share of its mask has

Pair = dict[str, str]


def read_table(path: Path) -> list[Pair]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def pairs_for(part: str) -> list[Pair]:
    """Return the pairs of the test, those that are held out for tuning, or those to fit to, which may be unsure."""
    pairs = read_table(PAIRS)
    others = [pair for pair in pairs if pair["split"] != "test"]
    held = [pair for number, pair in enumerate(others) if pair["split"] == "val" or number % 4 == 0]
    if part == "fit":
        return [pair for pair in others if pair not in held]
    chosen = held if part == "tune" else [pair for pair in pairs if pair["split"] == "test"]
    return [pair for pair in chosen if pair["verdict"] != "unsure"]


def registered(dates: Sequence[Image.Image]) -> np.ndarray:
    """Return (2, S, S, 4) colours and opacity."""
    earlier, later = (np.asarray(date.convert("RGBA")) for date in dates)
    return np.stack(np.hsplit(np.asarray(side_by_side(earlier, later)), 2))


def naip_pixels(naip: Path, pairs: Sequence[Pair]) -> np.ndarray:
    read = Plan(PLAIN.model_copy(update={"bands": [1, 2, 3]}), size=SIDE).picture
    return np.stack([registered([read(naip / pair[date]) for date in ("before", "after")]) for pair in pairs])


def save(detector: Detector) -> None:
    save_file({name: values.contiguous() for name, values in detector.state_dict().items()}, FITTED)


def fit(naip: Path) -> dict[str, Any]:
    pairs = pairs_for("fit")
    numbers = {pair["after"]: number for number, pair in enumerate(pairs)}
    spots = [Spot(numbers[row["after"]], int(row["x"]), int(row["y"]), row["kind"]) for row in read_table(SPOTS)]
    colours = torch.from_numpy(naip_pixels(naip, pairs))[..., :3].movedim(-1, 2)
    save(train(colours, spots, torch.tensor([pair["size"] != "large" for pair in pairs])))
    return {"pairs": len(pairs), "spots": Counter(spot.kind for spot in spots)}


def by_detector(pixels: np.ndarray) -> np.ndarray:
    detector = Detector.load(pick_device())
    return np.array([Finding.of(detector.chances(pair)).change for pair in pixels])


def shrunk(pair: np.ndarray) -> np.ndarray:
    """Return both dates' colours as the ready model's encoder takes them."""
    pictures = (Image.fromarray(date[..., :3]).resize((SMALL, SMALL), Image.Resampling.BILINEAR) for date in pair)
    return np.stack(list(map(np.asarray, pictures)))


def by_pixels(pixels: np.ndarray) -> np.ndarray:
    """Score pairs by the difference of their standardised pixels, in the four patches of 100 that differ most."""
    colours = np.stack(list(map(shrunk, pixels)))
    standard = (colours - colours.mean((2, 3), keepdims=True)) / (colours.std((2, 3), keepdims=True) + 1)
    apart = np.abs(standard[:, 0] - standard[:, 1]).reshape(len(pixels), 10, SMALL // 10, 10, -1).mean((2, 4))
    return np.sort(apart.reshape(len(pixels), -1))[:, -4:].mean(1)


def by_embeddings(pixels: np.ndarray) -> np.ndarray:
    settings = EncoderSettings.model_validate(read_yaml(ROOT / "params.yaml")["encoders"]["siglip2_fast"])
    encoder = Encoder(settings, pick_device())
    return np.array([cosine(*encoder.encode(shrunk(pair))[:, : encoder.width // 2]) for pair in pixels])


def ranking(scores: np.ndarray, pairs: Sequence[Pair]) -> dict[str, float]:
    """Return the AUROC of all the changes, and of the large and the small ones, and count those in the top ten."""
    sizes = np.array([pair["size"] for pair in pairs])
    kinds = {"all": sizes != "", "large": sizes == "large", "small": sizes == "small"}
    found = {f"auroc_{kind}": auroc(scores[chosen], scores[sizes == ""]) for kind, chosen in kinds.items()}
    return found | {"top_ten_changed": int(kinds["all"][np.argsort(-scores, kind="stable")[:10]].sum())}


def tune(naip: Path) -> dict[str, Any]:
    pairs, detector = pairs_for("tune"), Detector.load(pick_device())
    scores = by_detector(pixels := naip_pixels(naip, pairs))
    is_same = np.array([pair["verdict"] == "same" for pair in pairs])
    threshold = round(float(np.quantile(scores[is_same], QUIET, method="higher")) + 0.001, 3)
    detector.threshold.fill_(threshold)
    save(detector)
    return {
        "pairs": Counter(pair["size"] or "same" for pair in pairs),
        "threshold": threshold,
        "changes_flagged": int((scores[~is_same] >= threshold).sum()),
        "change": ranking(scores, pairs),
        "pixels": ranking(by_pixels(pixels), pairs),
    }


def oscd_tiles(oscd: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return tiles from all over each city, of the size that the command gives 10 m pixels, and which have changed."""
    pixels, changed = [], []
    for file in sorted(oscd.glob("*Labels/*/cm/cm.png")):
        dates = [Image.open(path) for path in sorted(oscd.glob(f"*Images/{file.parts[-3]}/pair/img?.png"))]
        mask = Image.open(file).convert("L")
        for x, y, width, height in next(Tiling(*mask.size, COARSEST_TILE).scattered(OSCD_TILES)):
            window = x, y, x + width, y + height
            if not 0 < (share := np.mean(np.asarray(mask.crop(window)) > 127)) < OSCD_CHANGED:
                pixels.append(registered([date.crop(window) for date in dates]))
                changed.append(share > 0)
    return np.stack(pixels), np.array(changed)


def rank(methods: dict[str, Callable[[np.ndarray], np.ndarray]], naip: Path, oscd: Path) -> dict[str, Any]:
    pairs, (tiles, changed) = pairs_for("test"), oscd_tiles(oscd)
    pixels, found = naip_pixels(naip, pairs), {}
    for name, score in methods.items():
        scores = score(tiles)
        found[name] = ranking(score(pixels), pairs) | {"auroc_oscd": auroc(scores[changed], scores[~changed])}
    return found | {"oscd": {"tiles": len(changed), "changed": int(changed.sum())}}


def say(naip: Path, work: Path) -> dict[str, Any]:
    """Count the command's sentences. One that names something is true only if the verdicts say so of those words."""
    pairs = {Path(pair["after"]).name: pair for pair in pairs_for("test")}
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


PARTS: dict[str, Callable[..., dict[str, Any]]] = {
    "fit": fit,
    "tune": tune,
    "rank": partial(rank, {"change": by_detector, "pixels": by_pixels}),
    "embed": partial(rank, {"whole_tile": by_embeddings}),
    "say": say,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("folders", type=Path, nargs="+")
    asked = parser.parse_args()
    keep_freed_memory()
    found = PARTS[asked.part](*asked.folders)
    record = json.loads(RECORD.read_text(encoding="utf-8")) if RECORD.exists() else {}
    RECORD.write_text(json.dumps(record | {asked.part: rounded(found)}, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
