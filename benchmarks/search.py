"""Measure the time, memory and recall of a search in a large index of generated embeddings, for speed.json.

The search runs in a new process, so that its peak memory is its own. A million tiles need 4 GB in the scratch folder.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sdrsic.decoding.matching import unit
from sdrsic.indexing.index import TOP, Index
from sdrsic.indexing.manifest import Manifest
from sdrsic.indexing.parts import FULL, Part
from sdrsic.runtime.progress import counted

CLUSTERS, QUERIES = 200, 20
ACROSS, SIDE = 1000, 0.001  # the tiles in a row, and a tile's side in degrees
WEST_HALF = -1, -1, ACROSS * SIDE / 2, 89


def tile(number: int) -> dict[str, Any]:
    row, column = divmod(number, ACROSS)
    ring = [[(column + east) * SIDE, (row + north) * SIDE] for east, north in ((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))]
    return {
        "image": f"/imagery/{row}.tif",
        **{"x": 256 * column, "y": 0, "width": 256, "height": 256, "confidence": 0.5},
        "caption": f"houses and many trees stand around the tile {number}",
        "tags": {"houses": 0.9, "many trees": 0.8},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }


def generate(folder: Path, tiles: int, like: Index) -> tuple[np.ndarray, np.ndarray]:
    """Write an index with the encoder of ``like``, and return queries with the numbers of their exact top ten.

    As an encoder's do, all embeddings share a direction, and clusters are tight and uneven in size. The first half of
    the queries are like tiles. The rest are like texts, whose cosine with any tile is low. The index holds no features,
    which a search never reads.
    """
    rng, width = np.random.default_rng(0), like.embeddings(np.arange(1)).shape[1]

    def noise(count: int) -> np.ndarray:
        return unit(rng.standard_normal((count, width), np.float32))

    centres, shares = unit(noise(1) + 0.8 * noise(CLUSTERS)), 1 / np.arange(1, CLUSTERS + 1)

    def drawn(count: int, spread: float = 0.5) -> np.ndarray:
        return unit(centres[rng.choice(CLUSTERS, count, p=shares / shares.sum())] + spread * noise(count))

    queries, scores, starts = np.concatenate([drawn(QUERIES), drawn(QUERIES, 5)]), [], range(0, tiles, FULL)
    for start in counted("Generating", starts):
        vectors = drawn(min(FULL, tiles - start))
        Part.of(list(map(tile, range(start, start + len(vectors)))), vectors, [], "").write(folder, str(start))
        scores.append(queries @ vectors.T)
    manifest: Manifest = like.manifest.model_copy(update={"parts": list(map(str, starts)), "home": ""})
    manifest.write(folder)
    return queries, np.argpartition(-np.hstack(scores), TOP)[:, :TOP]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), 1000 * (time.perf_counter() - start)


def searching(folder: Path, queries: np.ndarray, exact: np.ndarray) -> dict[str, Any]:
    """Time opening the index, its first search by words, embedding more words, and ranking by each query."""
    index, opening = timed(partial(Index, folder))
    first = timed(partial(index.search, "swimming pools"))[1]
    embedding = [timed(partial(index.space.texts, [f"storage tanks beside {n} rivers"]))[1] for n in range(5)]
    found, times = zip(*(timed(partial(index.rank, query)) for query in queries), strict=True)
    numbers = [{int(row["caption"].split()[-1]) for row in rows} for rows in found]
    return {
        "tiles": len(index),
        "open_s": opening / 1000,
        "first_search_s": first / 1000,
        "text_ms": statistics.median(embedding),
        "query_ms": statistics.median(times),
        "query_in_box_ms": statistics.median(timed(partial(index.rank, one, WEST_HALF))[1] for one in queries[:9]),
        "recall": statistics.mean(len(own & set(best)) / TOP for own, best in zip(numbers, exact, strict=True)),
        "peak_mb": peak_mb(),
    }


def peak_mb() -> float:
    """Return this process's own peak. On Linux, the usual counter would start from its parent's."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20)


def large_index(like: Path, scratch: Path, tiles: int = 1_000_000) -> dict[str, Any]:
    queries, exact = generate(scratch / "large", tiles, Index(like))
    np.savez(scratch / "queries.npz", queries=queries, exact=exact)
    return {"large_index": json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.search", scratch]))}


if __name__ == "__main__":
    print(json.dumps(searching(Path(sys.argv[1], "large"), **np.load(Path(sys.argv[1], "queries.npz")))))
