"""Train a captioner for one dataset on the images of all."""

from sdrsic.formats.workspace import Run
from sdrsic.training.pooling import Pooled
from sdrsic.training.run import train_run
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    train_run(Pooled(Run(dataset, encoder, model, None, int(seed))))


if __name__ == "__main__":
    run(main, parallel=True)
