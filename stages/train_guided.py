"""Train a captioner guided by summaries, and measure how much they bear on its loss."""

from sdrsic.formats.workspace import Run
from sdrsic.training.guidance import Guided
from sdrsic.training.run import train_run
from stages import run


def main(dataset: str, encoder: str, model: str, corpus: str, seed: str) -> None:
    train_run(Guided(Run(dataset, encoder, model, corpus, int(seed))))


if __name__ == "__main__":
    run(main, parallel=True)
