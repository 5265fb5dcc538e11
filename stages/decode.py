"""Caption the validation and test images, as COCO results, and note which epoch's weights did so."""

from collections import Counter

from sdrsic.decoding.captioner import Captioner, say_cut
from sdrsic.decoding.export import write_predictions
from sdrsic.encoders.weights import require_origin
from sdrsic.formats.dataset import HELD_OUT, read_splits
from sdrsic.formats.features import Features
from sdrsic.runtime.devices import stage_device
from sdrsic.runtime.files import write_json
from sdrsic.workspace.paths import DATASETS, MODELS, PREDICTIONS, feature_file
from stages import run


def main(dataset: str, encoder: str, name: str, transferred: str = "") -> None:
    """Caption with the run's own model, or with the ``transferred`` one, which was trained on another dataset."""
    device, splits = stage_device(), read_splits(DATASETS / dataset / "splits.json")
    folder = MODELS / (transferred or name)
    captioner = Captioner.load(folder, device)
    origin = captioner.encoder
    if transferred or not captioner.settings.calibrate:  # its bands and scale, or its start's, are another dataset's
        origin = origin | {"preprocessing": {k: v for k, v in origin["preprocessing"].items() if k != "imagery"}}
    lengths: Counter[int] = Counter()
    for split in HELD_OUT:
        features = Features(feature_file(dataset, encoder), list(splits[split]), device, captioner.attends)
        require_origin(features, DATASETS / dataset / "images.csv", origin)
        captions = write_predictions(captioner, features, splits[split], PREDICTIONS / name, split)
        lengths.update(len(caption.split()) for caption in captions)
    write_json(PREDICTIONS / name / "training.json", captioner.training)
    say_cut(captioner.settings, lengths, folder)


if __name__ == "__main__":
    run(main)
