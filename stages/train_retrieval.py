"""Fit a model that retrieves a training caption."""

from sdrsic.formats.workspace import Run
from sdrsic.training.retrieval import Retrieval
from sdrsic.training.run import train_run
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    train_run(Retrieval(Run(dataset, encoder, model, None, int(seed))))


if __name__ == "__main__":
    run(main)
