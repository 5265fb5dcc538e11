"""Train a captioner on its captions alone. One that is to be tuned waits in a folder of its own."""

from sdrsic.formats.workspace import TRAINED, UNTUNED, Run
from sdrsic.training.run import Method, train_run
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str, untuned: str = "") -> None:
    train_run(Method(Run(dataset, encoder, model, None, int(seed))), UNTUNED if untuned else TRAINED)


if __name__ == "__main__":
    run(main, parallel=True)
