"""Check the scores against people's labels, and write metrics/truth.json.

On UCM's test split, `best_ensemble`'s captions and altered copies are set against the tags of Chaudhuri et al. (2018).
On Flickr8k, every score is set against the experts' ratings of Hodosh et al. (2013), as in the CLIPScore paper.
"""

import argparse
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import kendalltau, spearmanr

from sdrsic.data.predictions import match_predictions, read_references
from sdrsic.data.tokenizer import tokenize
from sdrsic.formats.things import THINGS, named_in, phrases, with_implied
from sdrsic.metrics.image_text import ImageText
from sdrsic.metrics.meteor import has_java
from sdrsic.metrics.names import BUILT_IN, NO_JAVA, TEXT_ONLY
from sdrsic.metrics.scorer import TRUTH, Scorer, scores_of
from sdrsic.metrics.truth import LISTED, against_references, against_tags, share_naming, thing_names
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.files import write_json
from sdrsic.workspace.paths import METRICS

CHECKS = METRICS / "truth.json"
CATCHERS = ("bleu4", "cider", "semantic", "hallucinated", "missed")


def percent(share: float) -> float:
    return round(100 * float(share), 2)


@contextmanager
def image_text(folder: Path, cache: Path) -> Iterator[ImageText]:
    """Yield the ready model's encoder for a dataset, and keep its vectors in files whose names start as ``cache``."""
    judge = ImageText.from_files(read_references(folder).image_finder())
    files = {Path(f"{cache}-images.npz"): judge.images, Path(f"{cache}-texts.npz"): judge.texts}
    for file, vectors in files.items():
        if file.exists():
            with np.load(file) as stored:
                vectors.update(zip(stored["keys"].tolist(), stored["vectors"], strict=True))
    yield judge
    cache.parent.mkdir(parents=True, exist_ok=True)
    for file, vectors in files.items():
        np.savez(file, keys=list(vectors), vectors=np.stack(list(vectors.values())))


def flickr8k(folder: Path, cache: Path) -> dict[str, Any]:
    """Return Kendall's τ of each score. Each of a pair's three ratings is one observation.

    A candidate that is among its image's references is left out.
    """
    lines = (folder / "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines()
    texts, of_image = {key: tokenize(text) for key, text in (line.split("\t") for line in lines)}, defaultdict(list)
    for key, text in texts.items():
        of_image[key.partition("#")[0]].append(text)
    rows = (line.split("\t") for line in (folder / "ExpertAnnotations.txt").read_text(encoding="utf-8").splitlines())
    pairs = [(texts[key], image, ratings) for image, key, *ratings in rows if texts[key] not in of_image[image]]
    captions, images, ratings = zip(*pairs, strict=True)
    with image_text(folder, cache) as judge, Scorer([*TEXT_ONLY, "image_text"], image_text=judge) as scorer:
        scores = scores_of(scorer.measure(captions, [of_image[image] for image in images], images)[1])
    people = list(map(int, chain(*ratings)))
    taus = {
        name: {f"tau_{kind}": percent(kendalltau(scores[name].repeat(3), people, variant=kind)[0]) for kind in "bc"}
        for name in scorer.names
    }
    return {"pairs": len(pairs), "images": len(set(images)), "encoder": judge.parameters, "agreement": taus}


def altered(captions: list[str], present: list[set[str]], judged: set[str]) -> dict[str, list[str]]:
    """Return copies of the captions with one change each. A caption that cannot be changed so stays as it is."""
    found = defaultdict(list)
    for caption, there in zip(captions, present, strict=True):
        named, rng = named_in(caption), random.Random(f"{caption} {sorted(there)}")  # equal cases are encoded once
        unsaid = sorted((judged & LISTED) - with_implied(named))
        absent = rng.choice([thing for thing in unsaid if thing not in there])
        true = [thing for thing in unsaid if thing in there]
        found["adds a thing that is absent"].append(f"{caption} with {absent}")
        found["adds a thing that is there"].append(f"{caption} with {rng.choice(true)}" if true else caption)
        right = [thing for thing in named if with_implied([thing]) & there]
        old = rng.choice(right) if right else None
        spellings = sorted((" ".join(words) for words, thing in phrases().items() if thing == old), key=len)
        for change, new in {"swaps a thing for an absent one": absent, "leaves a thing out": "something"}.items():
            found[change].append(re.sub(rf"\b({'|'.join(spellings[::-1])})\b", new, caption) if old else caption)
        others = [text for text, theirs in zip(captions, present, strict=True) if theirs != there]
        found["is another image's"].append(rng.choice(others))
    return found


def ucm(folder: Path, tag_file: Path) -> dict[str, Any]:
    table = pd.read_csv(tag_file, sep="\t", index_col=0)
    tags = {f"{number}.tif": list(table.columns[row > 0]) for number, row in enumerate(table.to_numpy(), 1)}
    matched = match_predictions(METRICS / "predictions/ucm_best_ensemble.json", folder)
    captions, references, images = matched.captions, matched.references, matched.images
    names = thing_names(table.columns)
    judged, present = set(names.values()), [with_implied(map(names.__getitem__, tags[image])) for image in images]

    changes = {}
    with Scorer(CATCHERS) as scorer, Scorer(TRUTH, tags=tags) as people:
        before = scores_of(scorer.measure(captions, references, images)[1])
        by_people = scores_of(people.measure(captions, references, images)[1])
        for change, texts in ({"is unchanged": captions} | altered(captions, present, judged)).items():
            scores, statistics = scorer.measure(texts, references, images)
            after, changed = scores_of(statistics), np.array(texts) != np.array(captions)
            worse = {name: BUILT_IN[name].sign * (before[name] - after[name])[changed] > 1e-6 for name in CATCHERS}
            changes[change] = {
                "changed": int(changed.sum()),
                "references": scores,
                "tags": people.score(texts, references, images),
                "worse": {name: percent(found.mean()) for name, found in worse.items() if changed.any()},
            }

    flagged = [set(one.hallucinated) for one in against_references(captions, references)]
    false = [set(one.hallucinated) & set(THINGS) for one in against_tags(captions, images, tags)]
    alarms = [thing not in there for own, there in zip(flagged, present, strict=True) for thing in own & judged]
    errors = [thing in with_implied(own) for own, theirs in zip(flagged, false, strict=True) for thing in theirs]
    return {
        "images": len(images),
        "changes": changes,
        "spearman": {name: round(float(spearmanr(before[name], by_people[name])[0]), 3) for name in sorted(TRUTH)},
        "flagged_by_references": {"count": len(alarms), "absent_by_tags": sum(alarms)},
        "absent_by_tags": {"count": len(errors), "flagged_by_references": sum(errors)},
        "all_references_as_one_caption": people.score([" ".join(texts) for texts in references], references, images),
    }


def naming(folder: Path) -> float:
    """Return the percentage of a dataset's training captions that name a listed thing."""
    entries = (entry for entry in read_references(folder).entries if entry.split == "train")
    return percent(share_naming([entry.captions for entry in entries]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucm", type=Path, help="UCM's folder, of which only the captions are read")
    parser.add_argument("tags", type=Path, help="Chaudhuri et al.'s table of UCM's tags")
    parser.add_argument("flickr8k", type=Path, help="Flickr8k's folder, with its images and ExpertAnnotations.txt")
    parser.add_argument("others", type=Path, nargs="*", help="more datasets, of which only the captions are read")
    parser.add_argument("--cache", type=Path, default=Path(".work/truth"), help="where the encoder's vectors are kept")
    args = parser.parse_args()
    if not has_java():
        raise SdrsicError(f"{NO_JAVA}.")
    found = {
        "naming": {folder.name: naming(folder) for folder in (args.ucm, *args.others, args.flickr8k)},
        "ucm": ucm(args.ucm, args.tags),
        "flickr8k": flickr8k(args.flickr8k, args.cache / "flickr8k"),
    }
    write_json(CHECKS, found)


if __name__ == "__main__":
    with exit_on_error():
        main()
