"""Score a run against its references grouped by topic. It has a `single` caption per image, or `several`."""

from collections import defaultdict
from pathlib import Path

from sdrsic.core.files import read_json, write_json
from sdrsic.core.params import param
from sdrsic.datasets.tables import HELD_OUT, read_captions
from sdrsic.paths import METRICS, PREDICTIONS, TOKENS, TOPIC_PREDICTIONS, TOPICS
from sdrsic.scoring.names import parse_metrics
from sdrsic.scoring.scorer import Scorer
from sdrsic.topical.protocol import ByTopic, Protocol
from sdrsic.topics.model import TopicModel
from stages import run


def main(dataset: str, name: str, captions: str) -> None:
    scores, lda = {}, TopicModel.load(TOPICS / dataset)
    with Scorer(parse_metrics(param("metrics"))) as scorer:
        for split in HELD_OUT:
            protocol = Protocol(lda, read_captions(TOKENS / dataset / f"{split}.json"), scorer)
            if captions == "single":
                rows = read_json(PREDICTIONS / name / f"{split}.json")
                scores[split] = protocol.single({row["file_name"]: row["caption"] for row in rows})
            else:
                scores[split] = protocol.several(*_by_image(TOPIC_PREDICTIONS / name / f"{split}.json"))
    write_json(METRICS / "by_topic" / f"{name}.json", scores)


def _by_image(path: Path) -> tuple[dict[str, ByTopic], dict[str, ByTopic]]:
    """All the captions, and those under predicted topics."""
    given: dict[str, ByTopic] = defaultdict(dict)
    predicted: dict[str, ByTopic] = defaultdict(dict)
    for row in read_json(path):
        given[row["file_name"]][row["topic"]] = row["caption"]
        if row["predicted"]:
            predicted[row["file_name"]][row["topic"]] = row["caption"]
    return given, predicted


if __name__ == "__main__":
    run(main)
