"""Scoring a run by several metrics at once, and keeping each image's part of the scores in a file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from sdrsic.formats.dataset import SPLITS, read_by_image
from sdrsic.metrics.base import DECIMALS, TOKENIZER, Metric, References, Score, Statistics
from sdrsic.metrics.bleu import BleuMetric
from sdrsic.metrics.cider import CiderMetric
from sdrsic.metrics.meteor import MeteorMetric, has_java
from sdrsic.metrics.names import BUILT_IN, STANDARD, in_order, parse_metrics
from sdrsic.metrics.own import MetricFile
from sdrsic.metrics.rouge import RougeMetric
from sdrsic.metrics.semantic import SemanticMetric
from sdrsic.metrics.truth import FEWEST_NAMING, Tags, against_references, against_tags, share_naming
from sdrsic.runtime.files import read_versioned, write_json
from sdrsic.runtime.progress import say
from sdrsic.runtime.release import VERSION

if TYPE_CHECKING:
    from sdrsic.formats.features import EncoderInfo
    from sdrsic.metrics.image_text import ImageText

FORMAT = 1

# The metrics that compare texts alone. METEOR is last, so that Java starts while the others work.
METRIC_CLASSES: dict[str, type[Metric]] = {
    metric.name: metric for metric in (BleuMetric, RougeMetric, CiderMetric, SemanticMetric, MeteorMetric)
}
TRUTH = {"hallucinated", "missed"}


class Ratio(NamedTuple):
    """Any other score is one sum over the images divided by another, so it can be recomputed without its code."""

    name: str
    rows: Sequence[tuple[float, float]]  # what each image adds to the two sums
    parameters: Mapping[str, object]

    @property
    def signature(self) -> str:
        fields = {"metric": self.name, "impl": f"sdrsic-{VERSION}", "tok": TOKENIZER, **self.parameters}
        return "|".join(f"{key}:{value}" for key, value in fields.items())


class Scorer:
    """A scorer computes the named scores. Use it as a context, in which one Java process serves every call.

    Without Java, METEOR is left out. CIDEr's statistics are always made, since the report sorts images by them.
    """

    def __init__(
        self,
        names: Collection[str] = STANDARD,
        root: Path = Path(),
        tags: Tags | None = None,
        image_text: "ImageText | None" = None,
    ) -> None:
        """The user's own metrics are in the workspace at ``root``. ``tags`` are those of the whole dataset."""
        self.names = [name for name in in_order(names) if name != "meteor" or has_java()]
        self._own = {name: MetricFile(name, root) for name in self.names if name not in BUILT_IN}
        self.info = BUILT_IN | {name: own.info for name, own in self._own.items()}
        self._tags, self._image_text, self._said = tags or {}, image_text, set[str]()
        needed = {*self.names, "cider"}
        self._metrics = [metric() for metric in METRIC_CLASSES.values() if needed.intersection(metric.gives)]

    @classmethod
    def of_dataset(cls, names: Collection[str], root: Path, tokens: Path, features: Path) -> Self:
        """Score one of a workspace's datasets. Its folder of tokens and its features are read only if need be."""
        files = [tokens / f"{split}.json" for split in SPLITS] if TRUTH.intersection(names) else []
        tags = {image: marks for file in files for image, marks in read_by_image(file, "tags").items()}
        if "image_text" not in names:
            return cls(names, root, tags)
        from sdrsic.metrics.image_text import ImageText

        return cls(names, root, tags, ImageText.from_features(features))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for metric in self._metrics:
            metric.close()

    def score(self, captions: Sequence[str], references: References, images: Sequence[str] = ()) -> dict[str, Score]:
        """Return the scores of one caption per image. All text must be tokenized.

        ``images`` are the images' names, which the metrics that compare texts alone do without.
        """
        return self.measure(captions, references, images)[0]

    def measure(
        self, captions: Sequence[str], references: References, images: Sequence[str] = ()
    ) -> tuple[dict[str, Score], Statistics]:
        """Return the scores, and what each image adds to them."""
        ratios = list(self._ratios(captions, references, images))
        statistics = {metric.name: metric.statistics(captions, references) for metric in self._metrics}
        statistics |= {ratio.name: np.array(ratio.rows, float) for ratio in ratios}
        signatures = {name: metric.signature(name, references) for metric in self._metrics for name in metric.gives}
        signatures |= {ratio.name: ratio.signature for ratio in ratios}
        values = scores_of({name: rows.sum(axis=0) for name, rows in statistics.items()})
        return {
            name: Score(round(float(values[name]), DECIMALS), signatures[name], len(captions))
            for name in self.names
            if name in values
        }, statistics

    def _ratios(self, captions: Sequence[str], references: References, images: Sequence[str]) -> Iterator[Ratio]:
        for name, own in self._own.items():
            yield Ratio(name, [(value, 1) for value in own.per_image(captions, references, images)], own.parameters)
        if TRUTH.intersection(self.names):
            yield from self._truth(captions, references, images)
        if "image_text" in self.names:
            assert self._image_text
            cosines = self._image_text.cosines(captions, images).clip(0)
            yield Ratio("image_text", [(100 * cosine, 1) for cosine in cosines], self._image_text.parameters)

    def _truth(self, captions: Sequence[str], references: References, images: Sequence[str]) -> Iterator[Ratio]:
        if tagged := sum(image in self._tags for image in images):
            verdicts = against_tags(captions, images, self._tags)
            parameters = {"truth": "tags", "tagged": tagged}
            if tagged < len(images):
                self._say(f"`hallucinated` and `missed` count only the {tagged:,} of {len(images):,} images with tags.")
        elif (share := share_naming(references)) >= FEWEST_NAMING:
            verdicts = against_references(captions, references)
            parameters = {"truth": "references", "captions": sum(map(len, references))}
        else:
            self._say(
                f"`hallucinated` and `missed` are left out: only {share:.0%} of the references name a thing on "
                "sdrsic's list, which is for English captions of aerial images. Give the dataset a `tags` column."
            )
            return
        yield Ratio("hallucinated", [(100 * len(one.hallucinated), len(one.named)) for one in verdicts], parameters)
        yield Ratio("missed", [(100 * len(one.missed), len(one.there)) for one in verdicts], parameters)

    def _say(self, note: str) -> None:
        """Say a note once, however many runs are scored."""
        if note not in self._said:
            self._said.add(note)
            say(note)


def check_metrics(listed: object, first_encoder: "EncoderInfo", root: Path = Path()) -> None:
    """Refuse a wrong ``metrics`` in params.yaml before any work. This runs the files of the user's own metrics."""
    for name in parse_metrics(listed, root):
        if name not in BUILT_IN:
            MetricFile(name, root)
        elif name == "image_text":
            from sdrsic.metrics.image_text import text_tower

            text_tower(first_encoder)


def scores_of(sums: Statistics) -> dict[str, np.ndarray]:
    """Turn statistics summed over images (..., columns) into scores (...), for many samples at once."""
    scores: dict[str, np.ndarray] = {}
    for name, total in sums.items():
        if name in METRIC_CLASSES:
            scores |= METRIC_CLASSES[name].scores(total)
        else:  # a `Ratio`, which is 0 if there was nothing to count
            scores[name] = total[..., 0] / np.maximum(total[..., 1], 1)
    return scores


class Scored(NamedTuple):
    """A run's caption of each test image, and the statistics in the same order: data/statistics/RUN.json."""

    captions: dict[str, str]
    statistics: Statistics
    attention: dict[str, list[str]] | None = None  # each word's cells, as hexadecimal digits
    signatures: dict[str, str] = {}  # of each score. A file need not have them

    def save(self, path: Path, details: Mapping[str, object] | None = None) -> None:
        """Write the file, with any ``details`` that the report shows of the run besides its scores."""
        columns = {name: values.round(8).tolist() for name, values in self.statistics.items()}
        content = {"format": FORMAT, **self._asdict(), "statistics": columns, "details": details or {}}
        write_json(path, content, indent=None)

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = read_versioned(path, FORMAT)
        statistics = {name: np.array(rows, float) for name, rows in stored["statistics"].items()}
        return cls(stored["captions"], statistics, stored.get("attention"), stored.get("signatures", {}))
