"""The images that the report shows, with their captions."""

from collections import Counter
from typing import Any, NamedTuple

from sdrsic.core.files import read_json
from sdrsic.datasets.tables import Captions
from sdrsic.paths import SUMMARIES
from sdrsic.report.charts import colours
from sdrsic.report.results import Result
from sdrsic.report.thumbnails import Thumbnails


class Sample(NamedTuple):
    name: str
    picture: str | None
    captions: Counter[str]
    summaries: dict[str, str]  # by corpus


def gallery(results: list[Result], references: Captions, thumbnails: Thumbnails) -> dict[str, Any]:
    """What assets/gallery.js draws. Captions repeat, so each is stored once, in ``texts``, and named by its place."""
    texts: dict[str, int] = {}

    def place(text: str) -> int:
        return texts.setdefault(text, len(texts))

    names, colour = list(results[0].scored[0].captions), colours(results)
    images = [
        {
            "name": name,
            "picture": thumbnails["test"].get(name),
            "references": [[place(text), count] for text, count in Counter(references[name]).items()],
        }
        for name in names
    ]
    models = [
        {
            "title": result.title,
            "colour": colour[result.label],
            "runs": [
                {
                    "seed": run.seed,
                    "captions": [place(scored.captions[name]) for name in names],
                    "cider": (100 * scored.statistics["cider"][:, 0]).round(1).tolist(),
                    "attention": scored.attention and [" ".join(scored.attention[name]) for name in names],
                }
                for run, scored in zip(result.runs, result.scored, strict=True)
            ],
        }
        for result in results
    ]
    return {"images": images, "models": models, "texts": list(texts)}


def samples(dataset: str, results: list[Result], captions: Captions, thumbnails: Thumbnails) -> list[Sample]:
    """Training images, with the summaries that guided a model."""
    corpora = dict.fromkeys(run.corpus for result in results for run in result.runs if run.corpus)
    summaries = {name: read_json(SUMMARIES / f"{dataset}-{name}" / "summaries.json")["summaries"] for name in corpora}
    return [
        Sample(name, picture, Counter(captions[name]), {corpus: texts[name] for corpus, texts in summaries.items()})
        for name, picture in thumbnails["train"].items()
    ]
