"""Caption the validation and test images, as COCO results."""

from itertools import chain

import numpy as np

from sdrsic.captioners.base import BATCH
from sdrsic.captioners.loading import load_captioner
from sdrsic.encoders.weights import require_origin
from sdrsic.formats.dataset import HELD_OUT, read_splits
from sdrsic.formats.features import Features
from sdrsic.formats.workspace import DATASETS, MODELS, PREDICTIONS, feature_file
from sdrsic.runtime.devices import pick_device
from sdrsic.runtime.files import write_json
from stages import run


def main(dataset: str, encoder: str, name: str) -> None:
    device, splits = pick_device(), read_splits(DATASETS / dataset / "splits.json")
    captioner = load_captioner(MODELS / name, device)
    for split in HELD_OUT:
        features = Features(feature_file(dataset, encoder), list(splits[split]), device, captioner.attends)
        require_origin(features, DATASETS / dataset / "images.csv", captioner.encoder)
        captions = list(captioner.caption_all(features))
        results = [
            {"image_id": image_id, "file_name": image, "caption": caption}
            for (image, image_id), caption in zip(splits[split].items(), captions, strict=True)
        ]
        write_json(PREDICTIONS / name / f"{split}.json", results)
        if split == "test" and captioner.attends:
            maps = (captioner.look(features[rows], [captions[row] for row in rows]) for rows in features.blocks(BATCH))
            digits = ([_digits(word) for word in one] for one in chain.from_iterable(maps))
            write_json(PREDICTIONS / name / "attention.json", dict(zip(splits[split], digits, strict=True)), None)


def _digits(weights: np.ndarray) -> str:
    """For the report: a hexadecimal digit per cell, with f for the one looked at most."""
    return "".join(f"{round(15 * share):x}" for share in (weights / weights.max()).flat)


if __name__ == "__main__":
    run(main)
