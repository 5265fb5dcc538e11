"""Score a run against its references grouped by topic. It has a `single` caption per image, or `several`."""

from sdrsic.core.files import read_json, write_json
from sdrsic.core.params import param
from sdrsic.datasets.tables import HELD_OUT, read_captions
from sdrsic.paths import METRICS, PREDICTIONS, TOKENS, TOPIC_PREDICTIONS, TOPICS
from sdrsic.scoring.names import parse_metrics
from sdrsic.scoring.scorer import Scorer
from sdrsic.topical.protocol import Protocol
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
                scores[split] = protocol.several(read_json(TOPIC_PREDICTIONS / name / f"{split}.json"))
    write_json(METRICS / "by_topic" / f"{name}.json", scores)


if __name__ == "__main__":
    run(main)
