"""Score a run against its references grouped by topic. It has a `single` caption per image, or `several`."""

from sdrsic.formats.dataset import read_captions, splits_in
from sdrsic.metrics.names import TEXT_ONLY, parse_metrics
from sdrsic.metrics.scorer import Scorer
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from sdrsic.topics.evaluation import ByTopicScorer
from sdrsic.topics.lda import TopicModel
from sdrsic.workspace.paths import METRICS, PREDICTIONS, TOKENS, TOPIC_PREDICTIONS, TOPICS
from stages import run


def main(dataset: str, name: str, captions: str) -> None:
    scores, lda = {}, TopicModel.load(TOPICS / dataset)
    folder = (PREDICTIONS if captions == "single" else TOPIC_PREDICTIONS) / name
    # A topic's references describe only a part of the image, so they cannot tell what is there.
    with Scorer([metric for metric in parse_metrics(param("metrics")) if metric in TEXT_ONLY]) as scorer:
        for split in splits_in(folder):
            by_topic = ByTopicScorer(lda, read_captions(TOKENS / dataset / f"{split}.json"), scorer)
            rows = read_json(folder / f"{split}.json")
            if captions == "single":
                scores[split] = by_topic.single({row["file_name"]: row["caption"] for row in rows})
            else:
                scores[split] = by_topic.several(rows)
    write_json(METRICS / "by_topic" / f"{name}.json", scores)


if __name__ == "__main__":
    run(main)
