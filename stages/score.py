"""Score a run's predictions against the references, and keep each test image's part in the scores for the report."""

from itertools import chain
from pathlib import Path
from typing import Any

from sdrsic.formats.dataset import Captions, read_captions, splits_in
from sdrsic.metrics.confidence import is_right
from sdrsic.metrics.diagnostics import diagnose
from sdrsic.metrics.names import BUILT_IN, parse_metrics
from sdrsic.metrics.scorer import Scored, Scorer
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from sdrsic.workspace.paths import (
    METRICS,
    PREDICTIONS,
    STATISTICS,
    TOKENS,
    TOPIC_PREDICTIONS,
    feature_file,
    write_stamp,
)
from stages import run


def main(dataset: str, name: str, family: str = "", trained_on: str = "") -> None:
    """``trained_on`` names the dataset that the model learnt from, if that is another one."""
    scores, looked, kept = {}, PREDICTIONS / name / "attention.json", STATISTICS / f"{name}.json"
    training = set(chain(*read_captions(TOKENS / (trained_on or dataset) / "train.json").values()))
    features = feature_file(dataset, param("grid", "encoders")[0])  # one encoder judges all runs, so that they compare
    with Scorer.of_dataset(parse_metrics(param("metrics")), Path(), TOKENS / dataset, features) as scorer:
        for split in splits_in(PREDICTIONS / name):
            references = read_captions(TOKENS / dataset / f"{split}.json")
            predicted = {row["file_name"]: row["caption"] for row in read_json(PREDICTIONS / name / f"{split}.json")}
            captions = {image: predicted[image] for image in references}
            measured, statistics = scorer.measure(list(captions.values()), list(references.values()), list(references))
            scores[split] = measured | diagnose(list(captions.values()), training)
            if split == "test":
                attention = read_json(looked) if looked.exists() else None
                signatures = {metric: score.signature for metric, score in measured.items()}
                Scored(captions, statistics, attention, signatures).save(
                    kept, details(name, family, captions, references)
                )
    write_stamp(name, kept)
    own = {metric: info._asdict() for metric, info in scorer.info.items() if metric not in BUILT_IN}
    write_json(METRICS / "scores" / f"{name}.json", {**scores, "own": own} if own else scores)


def details(name: str, family: str, captions: dict[str, str], references: Captions) -> dict[str, Any]:
    """Return what the report shows of a run besides its scores, as the fields of its `Details`."""
    found = {
        key: read_json(path)
        for key in ("training", "confidence")
        if (path := PREDICTIONS / name / f"{key}.json").exists()
    }
    if "confidence" in found:
        found["right"] = {image: is_right(captions[image], texts) for image, texts in references.items()}
    if family == "topic":
        folder = TOPIC_PREDICTIONS / name
        found |= {"topics": read_json(folder / "topics.json"), "by_topic": read_json(folder / "test.json")}
    return found


if __name__ == "__main__":
    run(main)
