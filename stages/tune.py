"""Fine-tune a trained captioner on the CIDEr of its own captions."""

from functools import partial

from sdrsic.captioners.base import read_about
from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import parse_settings
from sdrsic.formats.workspace import METRICS, MODELS, UNTUNED, Run
from sdrsic.runtime.devices import go_on_alone, pick_device
from sdrsic.runtime.params import param
from sdrsic.sequence.fit import History
from sdrsic.training.critical import TuningSettings, tune
from sdrsic.training.members import train_members
from sdrsic.training.train import kept_epochs, own_code, write_curves
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    this = Run(dataset, encoder, model, None, int(seed))
    settings = parse_settings(param("models", model), f"models.{model}", code=own_code(this))
    tuning, untuned = TuningSettings.parse(param("tuning", model), f"tuning.{model}"), UNTUNED / this.name
    start = Captioner.load(untuned, pick_device())

    def save(captioner: Captioner, histories: list[History]) -> None:
        go_on_alone()
        tuned = tuning.model_dump() | {"epoch": kept_epochs(histories)}
        captioner.settings = settings  # with those for training, which loading leaves out
        captioner.save(MODELS / this.name, read_about(untuned)["training"] | {"tuning": tuned})
        write_curves(METRICS / "tuning" / f"{this.name}.csv", histories)

    train_members(this, settings, partial(tune, tuning), save, start, tuning, sorted(untuned.iterdir()))


if __name__ == "__main__":
    run(main, parallel=True)
