"""Fit LDA to the training captions, and give each caption and image its topics."""

from sdrsic.formats.dataset import read_captions
from sdrsic.runtime.files import write_csv, write_json
from sdrsic.runtime.params import param
from sdrsic.topics.lda import Assignments, LdaSettings, fit_lda, topic_figures
from sdrsic.workspace.paths import METRICS, TOKENS, TOPICS
from stages import run


def main(dataset: str) -> None:
    train = read_captions(TOKENS / dataset / "train.json")
    captions = [text for texts in train.values() for text in texts]
    model = fit_lda(captions, dataset, LdaSettings.parse(param("topics"), "topics"))
    known = Assignments.of(model, train)
    rows, overall = topic_figures(model, known, captions)

    model.save(TOPICS / dataset)
    known.save(TOPICS / dataset)
    write_csv(METRICS / "topics" / f"{dataset}.csv", rows)
    write_json(METRICS / "topics" / f"{dataset}.json", overall)


if __name__ == "__main__":
    run(main)
