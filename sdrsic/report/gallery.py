"""The data that assets/gallery.js draws: each test image with its references, and what every run wrote for it."""

from collections import Counter
from typing import Any

from sdrsic.data.thumbnails import Thumbnails
from sdrsic.formats.dataset import Captions
from sdrsic.report.charts import colours
from sdrsic.report.results import Result, RunResult


def gallery_of(results: list[Result], references: Captions, thumbnails: Thumbnails) -> dict[str, Any]:
    """Return the gallery's data as JSON values. Each list of a run is in the order of ``images``.

    Captions repeat, so each is stored once, in ``texts``, and is referred to by its place there.
    """
    texts: dict[str, int] = {}
    names, colour = list(results[0].seeds[0].scored.captions), colours(results)
    # A dataset has one LDA, so any topic model has its topics.
    topics = next((seed.topics for result in results for seed in result.seeds if seed.topics), {})

    def place(text: str) -> int:
        return texts.setdefault(text, len(texts))

    def image(name: str) -> dict[str, Any]:
        labels = topics["references"][name] if topics else [None] * len(references[name])
        counts = Counter(zip(references[name], labels, strict=True))
        listed = [[place(text), times, topic] for (text, topic), times in counts.items()]
        return {"name": name, "picture": thumbnails["test"].get(name), "references": listed}

    def by_topic(rows: list[dict[str, Any]]) -> list[list[list[float]]]:
        found: dict[str, list[list[float]]] = {name: [] for name in names}
        for row in rows:
            found[row["file_name"]].append([row["topic"], place(row["caption"]), row["probability"], +row["predicted"]])
        return list(found.values())

    def run(seed: RunResult) -> dict[str, Any]:
        scored = seed.scored
        return {
            "seed": seed.run.seed,
            "captions": [place(scored.captions[name]) for name in names],
            "cider": (100 * scored.statistics["cider"][:, 0]).round(1).tolist(),
            "attention": scored.attention and [" ".join(scored.attention[name]) for name in names],
            "confidence": [seed.confidence[name] for name in names] if seed.right else None,
            "right": [int(seed.right[name]) for name in names] if seed.right else None,
            "byTopic": by_topic(seed.by_topic) if seed.by_topic else None,
        }

    images = list(map(image, names))
    models = [
        {
            "title": result.title,
            "colour": colour[result.label],
            "runs": list(map(run, result.seeds)),
        }
        for result in results
    ]
    shown = {row["topic"] for result in results for seed in result.seeds for row in seed.by_topic}
    words = {str(topic): topics["words"][topic] for topic in sorted(shown)}
    return {"images": images, "models": models, "topics": words, "texts": list(texts)}
