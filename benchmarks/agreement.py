"""How well each metric agrees with people: Kendall's τ with the expert ratings of Flickr8k (Hodosh et al. 2013).

Each of a pair's three ratings is one observation. A candidate that is among its image's references is left out.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import pandas as pd
from scipy.stats import kendalltau

from sdrsic.data.tokenizer import tokenize
from sdrsic.metrics.meteor import has_java
from sdrsic.metrics.names import NO_JAVA, TEXT_ONLY
from sdrsic.metrics.scorer import Scorer, scores_of
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.files import write_text
from sdrsic.workspace.paths import METRICS

AGREEMENT = METRICS / "agreement.csv"


def rated_pairs(folder: Path) -> list[tuple[str, list[str], list[int]]]:
    """Each candidate, with its image's references and its ratings."""
    lines = (folder / "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines()
    texts, references = {key: tokenize(text) for key, text in (line.split("\t") for line in lines)}, defaultdict(list)
    for key, text in texts.items():
        references[key.partition("#")[0]].append(text)
    rows = (line.split("\t") for line in (folder / "ExpertAnnotations.txt").read_text(encoding="utf-8").splitlines())
    pairs = [(texts[key], references[image], list(map(int, ratings))) for image, key, *ratings in rows]
    return [pair for pair in pairs if pair[0] not in pair[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with Flickr8k.token.txt and ExpertAnnotations.txt")
    if not has_java():
        raise SdrsicError(f"{NO_JAVA}.")
    captions, references, ratings = zip(*rated_pairs(parser.parse_args().folder), strict=True)
    with Scorer(TEXT_ONLY) as scorer:
        scores = scores_of(scorer.measure(captions, references)[1])
    people = [rating for three in ratings for rating in three]
    rows = [
        {"metric": name, "pairs": len(captions)}
        | {f"tau_{kind}": round(100 * kendalltau(scores[name].repeat(3), people, variant=kind)[0], 2) for kind in "bc"}
        for name in TEXT_ONLY
    ]
    write_text(AGREEMENT, pd.DataFrame(rows).to_csv(index=False, lineterminator="\n"))


if __name__ == "__main__":
    with exit_on_error():
        main()
