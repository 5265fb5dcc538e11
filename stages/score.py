"""Score a run's predictions against the references, and keep each test image's part in the scores for the report."""

from itertools import chain

from sdrsic.formats.dataset import read_captions, splits_in
from sdrsic.formats.workspace import METRICS, PREDICTIONS, STATISTICS, TOKENS, write_stamp
from sdrsic.metrics.base import parse_metrics
from sdrsic.metrics.scorer import Scored, Scorer, diagnose
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from stages import run


def main(dataset: str, name: str) -> None:
    scores, looked = {}, PREDICTIONS / name / "attention.json"
    training = set(chain(*read_captions(TOKENS / dataset / "train.json").values()))
    with Scorer(parse_metrics(param("metrics"))) as scorer:
        for split in splits_in(PREDICTIONS / name):
            references = read_captions(TOKENS / dataset / f"{split}.json")
            predicted = {row["file_name"]: row["caption"] for row in read_json(PREDICTIONS / name / f"{split}.json")}
            captions = {image: predicted[image] for image in references}
            measured, statistics = scorer.measure(list(captions.values()), list(references.values()))
            scores[split] = measured | diagnose(list(captions.values()), training)
            if split == "test":
                attention = read_json(looked) if looked.exists() else None
                signatures = {metric: score.signature for metric, score in measured.items()}
                Scored(captions, statistics, attention, signatures).save(STATISTICS / f"{name}.json")
    write_stamp(name, STATISTICS / f"{name}.json")
    write_json(METRICS / "scores" / f"{name}.json", scores)


if __name__ == "__main__":
    run(main)
