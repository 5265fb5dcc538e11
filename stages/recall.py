"""Search the validation and test images by their captions, and the captions by their images."""

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.matching import Matcher, measure_recall
from sdrsic.encoders.weights import require_origin
from sdrsic.formats.dataset import HELD_OUT, read_captions
from sdrsic.formats.features import Features
from sdrsic.runtime.devices import stage_device
from sdrsic.runtime.files import write_json
from sdrsic.workspace.paths import DATASETS, METRICS, MODELS, TOKENS, feature_file
from stages import run


def main(dataset: str, encoder: str, name: str) -> None:
    captioner, scores = Captioner.load(MODELS / name, stage_device()), {}
    matcher = Matcher.of(captioner, captioner.encoder)
    for split in HELD_OUT:
        captions = read_captions(TOKENS / dataset / f"{split}.json")
        features = Features(feature_file(dataset, encoder), list(captions), captioner.device)
        require_origin(features, DATASETS / dataset / "images.csv", captioner.encoder)
        scores[split] = measure_recall(matcher, features, captions)
    write_json(METRICS / "recall" / f"{name}.json", scores)


if __name__ == "__main__":
    run(main)
