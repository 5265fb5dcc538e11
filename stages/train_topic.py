"""Train a captioner that takes a topic, together with its topic predictor."""

from sdrsic.formats.workspace import Run
from sdrsic.training.run import train_run
from sdrsic.training.topics import ByTopic
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    train_run(ByTopic(Run(dataset, encoder, model, None, int(seed))))


if __name__ == "__main__":
    run(main, parallel=True)
