"""Fine-tune a trained captioner on the CIDEr of its own captions."""

from sdrsic.formats.workspace import Run
from sdrsic.runtime.params import param
from sdrsic.training.run import SelfCritical, train_run
from sdrsic.training.self_critical import TuningSettings
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    settings = TuningSettings.parse(param("tuning", model), f"tuning.{model}")
    train_run(SelfCritical(Run(dataset, encoder, model, None, int(seed)), settings))


if __name__ == "__main__":
    run(main, parallel=True)
