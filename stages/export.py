"""Join trained weights and search settings into the model folder that users open."""

from sdrsic.decoding.export import export
from sdrsic.formats.dataset import read_captions
from sdrsic.runtime.files import read_json
from sdrsic.workspace.paths import MODELS, PREVIOUS, TOKENS, TRAINED, settings_file
from stages import run


def main(dataset: str, model: str, name: str) -> None:
    train = read_captions(TOKENS / dataset / "train.json")
    export(TRAINED / name, read_json(settings_file(model, "search")), train, MODELS / name, PREVIOUS / name)


if __name__ == "__main__":
    run(main)
