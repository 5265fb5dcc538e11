"""A trained model's way through the pipeline: it is given its search, and then captions the held-out images."""

import shutil
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sdrsic.decoding.captioner import BATCH, Captioner
from sdrsic.formats.dataset import HELD_OUT, Captions
from sdrsic.formats.features import Features
from sdrsic.formats.model_folder import replacing
from sdrsic.formats.vocabulary import END, Ragged, Vocabulary
from sdrsic.metrics.cider import Rarity, Texts
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import SCORING, reach


def export(trained: Path, search: dict[str, Any], train: Captions, folder: Path, previous: Path) -> None:
    """Write the model folder that users open. A decoder gets all that any search needs, whichever is chosen."""
    captioner = Captioner.load(trained, torch.device("cpu"))
    captioner.settings = captioner.settings.model_copy(update=search)
    if not captioner.pool:
        captioner.rarity = rarity_of(train, captioner.vocabulary)
    with replacing(folder, previous) as scratch:
        shutil.copytree(trained, scratch, copy_function=shutil.copyfile)  # with a topic model's LDA
        captioner.save(scratch)


def rarity_of(train: Captions, vocabulary: Vocabulary) -> Rarity:
    pairs = [(image, text) for image, texts in enumerate(train.values()) for text in dict.fromkeys(texts)]
    ids = Ragged.of([[*vocabulary.encode(text.split()), END] for _, text in pairs])
    rarity = Rarity.of(Texts(ids.padded(np.arange(len(ids))), np.array([image for image, _ in pairs])))
    return rarity._replace(values=rarity.values.astype(np.float32))


def write_predictions(
    captioner: Captioner, features: Features, images: dict[str, int | str], folder: Path, split: str
) -> None:
    """COCO results for a split's ``images``, each with its id, and where each test caption's words looked."""
    reach(SCORING, HELD_OUT.index(split) / (len(HELD_OUT) + 1))
    captions = list(captioner.caption_all(features))
    results = [
        {"image_id": number, "file_name": name, "caption": caption}
        for (name, number), caption in zip(images.items(), captions, strict=True)
    ]
    write_json(folder / f"{split}.json", results)
    if split == "test" and captioner.attends:
        maps = (captioner.look(features[rows], [captions[row] for row in rows]) for rows in features.blocks(BATCH))
        digits = ([_digits(word) for word in words] for words in chain.from_iterable(maps))
        write_json(folder / "attention.json", dict(zip(images, digits, strict=True)), None)


def _digits(weights: np.ndarray) -> str:
    """For the report: a hexadecimal digit per cell, with f for the one looked at most."""
    return "".join(f"{round(15 * share):x}" for share in (weights / weights.max()).flat)
