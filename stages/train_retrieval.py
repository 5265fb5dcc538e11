"""Fit a model that retrieves a training caption."""

from sdrsic.training.retrieval import Retrieval
from sdrsic.training.run import train_run
from sdrsic.workspace.grid import Run
from stages import run
from stages._training import job_of


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    train_run(Retrieval(job_of(Run(dataset, encoder, model, None, int(seed)))))


if __name__ == "__main__":
    run(main)
