"""Train a captioner that takes a topic, together with its topic predictor."""

from sdrsic.training.run import train_run
from sdrsic.training.topics import ByTopic
from sdrsic.workspace.grid import Run
from sdrsic.workspace.paths import TOPICS
from stages import run
from stages._training import job_of


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    train_run(ByTopic(job_of(Run(dataset, encoder, model, None, int(seed))), TOPICS / dataset))


if __name__ == "__main__":
    run(main, parallel=True)
