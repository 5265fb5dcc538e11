"""Score a run's predictions against the references."""

from sdrsic.core.files import read_json, write_json
from sdrsic.core.params import param
from sdrsic.datasets.tables import read_captions, splits_in
from sdrsic.paths import METRICS, PREDICTIONS, TOKENS
from sdrsic.scoring.names import parse_metrics
from sdrsic.scoring.scorer import Scorer
from stages import run


def main(dataset: str, name: str) -> None:
    scores = {}
    with Scorer(parse_metrics(param("metrics"))) as scorer:
        for split in splits_in(PREDICTIONS / name):
            references = read_captions(TOKENS / dataset / f"{split}.json")
            captions = {row["file_name"]: row["caption"] for row in read_json(PREDICTIONS / name / f"{split}.json")}
            scores[split] = scorer.score([captions[image] for image in references], list(references.values()))
    write_json(METRICS / "scores" / f"{name}.json", scores)


if __name__ == "__main__":
    run(main)
