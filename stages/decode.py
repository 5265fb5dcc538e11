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


def main(dataset: str, encoder: str, name: str) -> None:
    device, splits = stage_device(), read_splits(DATASETS / dataset / "splits.json")
    captioner = Captioner.load(MODELS / name, device)
    origin = captioner.encoder
    if not captioner.settings.calibrate:  # a corrected model reads imagery as its start did, and not as its dataset is
        origin = origin | {"preprocessing": {k: v for k, v in origin["preprocessing"].items() if k != "imagery"}}
    lengths: Counter[int] = Counter()
    for split in HELD_OUT:
        features = Features(feature_file(dataset, encoder), list(splits[split]), device, captioner.attends)
        require_origin(features, DATASETS / dataset / "images.csv", origin)
        captions = write_predictions(captioner, features, splits[split], PREDICTIONS / name, split)
        lengths.update(len(caption.split()) for caption in captions)
    write_json(PREDICTIONS / name / "training.json", captioner.training)
    say_cut(captioner.settings, lengths, MODELS / name)


if __name__ == "__main__":
    run(main)
