"""What a setting adds on validation, and what it costs: one row of metrics/ingredients.csv for each that is given.

A row is `BASE` with some changes, such as "width: 512, members: 3". Beside a model's settings, they may name the
`encoder`, the `seed` and a `tuning` block. It takes one thread, and never reads the test split.
"""

import argparse
import contextlib
import hashlib
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from ruamel.yaml import YAML

from benchmarks.record import Row, merge, verified_commit
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.export import rarity_of
from sdrsic.formats.dataset import read_captions, read_vocabulary
from sdrsic.formats.workspace import METRICS, TOKENS, feature_file
from sdrsic.metrics.scorer import Scorer, diagnose
from sdrsic.models import parse_model
from sdrsic.runtime.devices import keep_freed_memory
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import WORK, sha256
from sdrsic.runtime.fingerprints import imported_fingerprints
from sdrsic.training.fit import History, Turn, fit
from sdrsic.training.likelihood import CaptionTask, selecting_images
from sdrsic.training.self_critical import TuningSettings, tune

INGREDIENTS = METRICS / "ingredients.csv"
BASE: dict[str, Any] = {
    "encoder": "siglip_dinov2",
    "architecture": "nic",
    "width": 256,
    "epochs": 15,
    "stop_patience": 3,
}
SEARCH = ("consensus", "length_power", "members")  # these are tried on weights that were trained without them
NOVEL = 4  # in RSICD, images with this many distinct captions seldom have one that training has


def cached(task: CaptionTask, key: object, train: Callable[[], History]) -> float:
    """Train, or take the weights that an earlier row left. Returns the seconds that training took."""
    path = WORK / "ingredients" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.pt"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        start = time.process_time()
        train()
        torch.save((task.captioner.decoder.state_dict(), time.process_time() - start), path)
    weights, seconds = torch.load(path, weights_only=True)
    task.captioner.decoder.load_state_dict(weights)
    return seconds


def measure(dataset: str, changes: dict[str, Any]) -> Row:
    values, tokens = BASE | changes, TOKENS / dataset
    features, first, tuning = (
        feature_file(dataset, values.pop("encoder")),
        values.pop("seed", 0),
        values.pop("tuning", None),
    )
    load = partial(CaptionTask.load, tokens=tokens, feature_file=features, device=torch.device("cpu"))
    vocabulary, settings = read_vocabulary(tokens / "vocabulary.json"), parse_model(values, "changes")
    alone = parse_model({name: value for name, value in values.items() if name not in SEARCH}, "changes")
    inputs = [sha256(file) for file in (features, tokens / "train.json", tokens / "val.json")] + imported_fingerprints()
    one, training = load(alone, vocabulary, seed=0).captioner, 0.0
    whole = Captioner(settings, vocabulary, one.encoder, one.width, one.device)
    whole.rarity = rarity_of(read_captions(tokens / "train.json"), vocabulary)
    for seed, member in enumerate(whole.members, first):
        task, key = load(alone, vocabulary, seed=seed), (inputs, alone, seed)
        training += cached(task, key, partial(fit, task, alone, Turn(seed, dataset)))
        if tuning is not None:
            chosen = TuningSettings.parse(tuning, "tuning")
            training += cached(task, (key, chosen), partial(tune, chosen, task, Turn(seed, dataset)))
        member.load_state_dict(task.captioner.decoder.state_dict())

    whole.network.eval()
    start = time.process_time()
    captions = list(whole.caption_all(task.val_features))
    search_ms = 1000 * (time.process_time() - start) / len(captions)
    truth = list(selecting_images(read_captions(tokens / "val.json"), settings.min_distinct_captions).values())
    novel = [place for place, texts in enumerate(truth) if len(set(texts)) >= NOVEL]
    with Scorer(["bleu4", "cider"]) as scorer:
        scores, on_novel = (
            scorer.score(captions, truth),
            scorer.score([captions[n] for n in novel], [truth[n] for n in novel]),
        )
    return {
        **scores,
        **{f"novel_{name}": value for name, value in on_novel.items()},
        **diagnose(captions, set(chain(*read_captions(tokens / "train.json").values()))),
        "train_minutes": round(training / 60, 1),
        "search_ms": round(search_ms, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="with the dataset's tokens and the encoders' features")
    parser.add_argument("dataset")
    parser.add_argument("changes", nargs="+")
    args = parser.parse_args()
    commit = verified_commit(Path(), "HEAD")
    torch.set_num_threads(1)
    keep_freed_memory()
    for changes in args.changes:
        with contextlib.chdir(args.workspace):
            row = {"dataset": args.dataset, "changes": changes} | measure(
                args.dataset, YAML(typ="safe").load(f"{{{changes}}}")
            )
        print(*row.values(), flush=True)
        merge(INGREDIENTS, [row], commit, [*row, "commit"], ["dataset", "changes"])


if __name__ == "__main__":
    with exit_on_error():
        main()
