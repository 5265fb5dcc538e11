"""A trained model's way through the pipeline: it is given its search, and then captions the held-out images."""

import shutil
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sdrsic.decoding.captioner import BATCH, Captioner
from sdrsic.decoding.heads.confidence import WordConfidence
from sdrsic.formats.dataset import HELD_OUT, Captions
from sdrsic.formats.features import Features
from sdrsic.formats.model_folder import replacing
from sdrsic.formats.vocabulary import END, Ragged, Vocabulary
from sdrsic.metrics.cider import Rarity, Texts
from sdrsic.models.base import DecoderSettings
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import SCORING, report_share, say


def export(trained: Path, search: dict[str, Any], train: Captions, folder: Path, previous: Path) -> None:
    """Write the model folder that users open. A decoder gets all that any search needs, whichever is chosen."""
    captioner = Captioner.load(trained, torch.device("cpu"))
    captioner.settings = captioner.settings.model_copy(update=search)
    if not captioner.pool:
        captioner.rarity = rarity_of(train, captioner.vocabulary)
        _say_too_long(captioner.search_settings, train, folder)
    with replacing(folder, previous) as scratch:
        shutil.copytree(trained, scratch, copy_function=shutil.copyfile)  # with a topic model's LDA
        captioner.save(scratch)


def _say_too_long(settings: DecoderSettings, train: Captions, folder: Path) -> None:
    """Training reads every caption whole. Only searches stop: the model's own, and the one that chose its epoch."""
    lengths = np.array([len(text.split()) for text in chain(*train.values())])
    if longer := (lengths > settings.max_length).sum():
        say(
            f"{folder.name}: {longer:,} of {len(lengths):,} training captions have more than {settings.max_length} "
            "words, where the model's own captions are cut. To write such captions whole, give the model "
            f"`max_length: {lengths.max() + 1}` in params.yaml and run `sdrsic repro`. That does not train it again."
        )
    elif longer := (lengths > (limit := settings.selecting().max_length)).sum():
        say(
            f"{folder.name}: its epoch was chosen on captions cut at {limit} words, and {longer:,} of "
            f"{len(lengths):,} training captions have more. To choose on whole ones, give the model "
            f"`selection: {{max_length: {lengths.max() + 1}}}` in params.yaml. That trains it again."
        )


def rarity_of(train: Captions, vocabulary: Vocabulary) -> Rarity:
    pairs = [(image, text) for image, texts in enumerate(train.values()) for text in dict.fromkeys(texts)]
    ids = Ragged.of([[*vocabulary.encode(text.split()), END] for _, text in pairs])
    rarity = Rarity.of(Texts(ids.padded(), np.array([image for image, _ in pairs])))
    return rarity._replace(values=rarity.values.astype(np.float32))


def write_predictions(
    captioner: Captioner, features: Features, images: dict[str, int | str], folder: Path, split: str
) -> list[str]:
    """Write a split's COCO results, and each test caption's confidence and where its words looked.

    Returns the captions.
    """
    report_share(SCORING, HELD_OUT.index(split) / (len(HELD_OUT) + 1))
    captions, chances = map(list, zip(*captioner.score_all(features), strict=True))
    results = [
        {"image_id": number, "file_name": name, "caption": caption}
        for (name, number), caption in zip(images.items(), captions, strict=True)
    ]
    write_json(folder / f"{split}.json", results)
    if split == "test" and isinstance(captioner.calibration, WordConfidence):  # which the report can check
        write_json(folder / "confidence.json", {name: round(p, 4) for name, p in zip(images, chances, strict=True)}, 0)
    if split == "test" and captioner.can_look:
        maps = (captioner.look(features[rows], [captions[row] for row in rows]) for rows in features.blocks(BATCH))
        digits = ([_digits(word) for word in words] for words in chain.from_iterable(maps))
        write_json(folder / "attention.json", dict(zip(images, digits, strict=True)), None)
    return captions


def _digits(weights: np.ndarray) -> str:
    """Return a hexadecimal digit per cell for the report, with f for the one looked at most."""
    return "".join(f"{round(15 * share):x}" for share in (weights / weights.max()).flat)
