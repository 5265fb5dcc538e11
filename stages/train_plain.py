"""Train a captioner on its captions alone."""

from sdrsic.training.run import Method, train_run
from sdrsic.workspace.grid import Run
from stages import run
from stages._training import job_of


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    train_run(Method(job_of(Run(dataset, encoder, model, None, int(seed)))))


if __name__ == "__main__":
    run(main, parallel=True)
