"""Train a captioner on its captions alone."""

from sdrsic.captioners.interface import parse_settings
from sdrsic.core.params import param
from sdrsic.datasets.tables import read_vocabulary
from sdrsic.grid import Run
from sdrsic.paths import TOKENS
from sdrsic.training.train import checkpoints, load_task, own_code, train
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    this = Run(dataset, encoder, model, None, int(seed))
    settings = parse_settings(param("models", model), f"models.{model}", code=own_code(this))
    task = load_task(this, settings, read_vocabulary(TOKENS / dataset / "vocabulary.json"))
    with checkpoints(this, task.captioner) as work:
        train(this, task.captioner, task, work)


if __name__ == "__main__":
    run(main, parallel=True)
