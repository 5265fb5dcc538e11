"""Train a captioner on its captions alone. One that is to be `untuned` waits in a folder of its own for `tune`."""

from functools import partial
from pathlib import Path

from sdrsic.captioners.interface import parse_settings
from sdrsic.formats.workspace import MODELS, UNTUNED, Run
from sdrsic.runtime.params import param
from sdrsic.sequence.fit import History, fit
from sdrsic.training.members import train_members
from sdrsic.training.task import CaptionTask
from sdrsic.training.train import own_code, save_run
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str, untuned: str = "") -> None:
    this = Run(dataset, encoder, model, None, int(seed))
    settings = parse_settings(param("models", model), f"models.{model}", code=own_code(this))

    def fit_member(task: CaptionTask, seed: int, label: str, checkpoint: Path) -> History:
        return fit(task, settings, seed, label, checkpoint)

    train_members(this, settings, fit_member, partial(save_run, this, folder=UNTUNED if untuned else MODELS))


if __name__ == "__main__":
    run(main, parallel=True)
