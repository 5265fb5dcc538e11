"""Train a captioner for one dataset on the images of all."""

from sdrsic.training.pooling import FEATURES
from sdrsic.training.run import Method, train_run
from sdrsic.workspace.grid import Run
from sdrsic.workspace.paths import pool_folder
from stages import run
from stages._training import job_of


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    pool = pool_folder(dataset, encoder, model)
    train_run(Method(job_of(Run(dataset, encoder, model, None, int(seed)), pool, pool / FEATURES)))


if __name__ == "__main__":
    run(main, parallel=True)
