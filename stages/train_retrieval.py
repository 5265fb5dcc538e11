"""Fit a model that retrieves a training caption."""

from sdrsic.captioners.interface import parse_model
from sdrsic.formats.workspace import TOKENS, Run
from sdrsic.runtime.devices import pick_device
from sdrsic.runtime.params import param
from sdrsic.training.retrieval import RetrievalTask
from sdrsic.training.train import checked_features, checkpoints, save_run
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    this, settings = (
        Run(dataset, encoder, model, None, int(seed)),
        parse_model(param("models", model), f"models.{model}"),
    )
    task = RetrievalTask.load(settings, TOKENS / dataset, checked_features(this), this.seed, pick_device())
    with checkpoints(this, task.captioner) as work:
        save_run(this, task.captioner, [task.fit(this.seed, this.name, work / "checkpoint.pt")])


if __name__ == "__main__":
    run(main)
