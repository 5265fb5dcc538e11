"""A search's time, memory and recall on generated embeddings, and the rate of indexing; to metrics/search.json.

The search runs in a fresh process, so that its peak memory is its own. The embeddings are kept in the scratch folder,
which needs 4 GB for a million tiles.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sdrsic
from benchmarks.machine import describe_machine, rounded
from benchmarks.timing import once, race
from sdrsic.encoders.extract import batch_size
from sdrsic.imagery.ground import Box
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.indexing import store
from sdrsic.indexing.build import PART, Request, build
from sdrsic.indexing.query import TOP, neighbours
from sdrsic.runtime.devices import keep_freed_memory, workers
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import counted
from sdrsic.workspace.paths import METRICS

CLUSTERS, QUERIES = 200, 50
ACROSS, SIDE = 1000, 0.001  # tiles in a row, and a tile's degrees
WEST_HALF = Box(-1, -1, ACROSS * SIDE / 2, 89)


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def tile(number: int) -> dict[str, Any]:
    row, column = divmod(number, ACROSS)
    ring = [[(column + east) * SIDE, (row + north) * SIDE] for east, north in ((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))]
    return {
        "image": f"/imagery/{row}.tif",
        **{"x": 256 * column, "y": 0, "width": 256, "height": 256, "confidence": 0.5},
        "caption": f"many buildings and green trees are around the tile {number}",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }


def generate(folder: Path, tiles: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Write an index, and return queries with the numbers of their exact top ten.

    As an encoder's do, all embeddings share a direction, and clusters are tight and uneven in size. The first half of
    the queries are like tiles. The rest are like texts, whose cosine with any tile is low.
    """
    rng = np.random.default_rng(0)

    def noise(count: int) -> np.ndarray:
        return unit(rng.standard_normal((count, width), np.float32))

    centres, shares = unit(noise(1) + 0.8 * noise(CLUSTERS)), 1 / np.arange(1, CLUSTERS + 1)

    def drawn(count: int, spread: float = 0.5) -> np.ndarray:
        return unit(centres[rng.choice(CLUSTERS, count, p=shares / shares.sum())] + spread * noise(count))

    queries = np.concatenate([drawn(QUERIES), drawn(QUERIES, 5)])
    scores, best = np.empty((len(queries), 0)), np.empty((len(queries), 0), int)
    for start in counted("Generating", range(0, tiles, PART)):
        numbers = range(start, min(start + PART, tiles))
        vectors = drawn(len(numbers))
        store.write_part(folder, [store.Span("", "", tiles, start, numbers.stop)], list(map(tile, numbers)), vectors)
        scores, best = np.c_[scores, queries @ vectors.T], np.c_[best, np.tile(numbers, (len(queries), 1))]
        first = np.argsort(-scores)[:, :TOP]
        scores, best = np.take_along_axis(scores, first, 1), np.take_along_axis(best, first, 1)
    return queries, best


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), 1000 * (time.perf_counter() - start)


def searching(folder: Path, queries: np.ndarray, exact: np.ndarray, model: str | None) -> dict[str, Any]:
    """With a model, the memory includes it, and ``text_ms`` is what it adds to a search by words."""
    figures: dict[str, Any] = {}
    if model:
        embed = partial(sdrsic.load(model).matcher.texts, ["storage tanks beside a river"])
        figures["text_ms"] = statistics.median(timed(embed)[1] for _ in range(9))
    figures["load_seconds"] = timed(lambda: neighbours(folder))[1] / 1000

    def find(query: np.ndarray, box: Box | None = None) -> set[int]:
        return {int(row["caption"].split()[-1]) for row in neighbours(folder).find(query, TOP, box)}

    found, times = zip(*(timed(partial(find, query)) for query in queries), strict=True)
    recalls = [len(own & set(best)) / TOP for own, best in zip(found, exact, strict=True)]
    return figures | {
        "query_ms": statistics.median(times),
        "query_ms_p95": float(np.percentile(times, 95)),
        "query_in_box_ms": statistics.median(timed(partial(find, query, WEST_HALF))[1] for query in queries[:20]),
        "recall_by_example": statistics.mean(recalls[:QUERIES]),
        "recall_by_words": statistics.mean(recalls[QUERIES:]),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)),
    }


def indexing(images: Path, model: str | None, rounds: int) -> dict[str, float]:
    """All of `index` but loading the model, against the encoder alone on pixels that are already in memory."""
    keep_freed_memory()
    loaded = sdrsic.load(model)
    encoder, rows = loaded.encoder, 0
    pixels = np.random.default_rng(0).integers(256, size=(batch_size(encoder), *[encoder.size] * 2, 3), dtype=np.uint8)

    def index() -> float:
        nonlocal rows
        with tempfile.TemporaryDirectory() as folder:
            asked = Request([str(images)], Path(folder), model, [], None, ImagerySettings(), None, None)
            rows = build(asked, lambda *_, **__: loaded)["rows"]
        return rows

    encode = once(lambda: [encoder.encode(pixels) for _ in range(4)], 4 * len(pixels))
    seconds = race("Indexing", rounds, {"index": index, "encoder": encode})
    rates = {f"{name}_per_second": 1 / each for name, each in seconds.items()}
    return {"tiles": rows, **rates, "share": seconds["encoder"] / seconds["index"]}


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=1024, help="of an embedding")
    parser.add_argument("--model", help="`ready` or a folder: held in memory during the search, and used for --images")
    parser.add_argument("--images", type=Path, help="a folder to index, once to warm up and then --rounds times")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=METRICS / "search.json")
    args = parser.parse_args()

    figures = {"machine": describe_machine() | {"workers": workers()}, "tiles": args.tiles, "width": args.width}
    with tempfile.TemporaryDirectory() as scratch:
        queries, exact = generate(Path(scratch), args.tiles, args.width)
        figures["search"] = {"with_model": bool(args.model)} | apart(
            searching, Path(scratch), queries, exact, args.model
        )
    if args.images:
        figures["indexing"] = indexing(args.images, args.model, args.rounds)
    write_json(args.out, rounded(figures))


if __name__ == "__main__":
    main()
