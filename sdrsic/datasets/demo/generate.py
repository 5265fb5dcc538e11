"""The demo dataset and corpus, written in the layouts of the real ones."""

from pathlib import Path
from random import Random

from sdrsic.core.files import write_json, write_text
from sdrsic.datasets.demo.scenes import PAINTERS, paint

OPENINGS = ("", "this is ", "here we see ")
SOURCES = ("officials said on monday that", "according to the new survey ,", "reports say that", "", "", "")
ASIDES = ("north of the town", ", the ministry said", "in pictures taken last week", "", "", "")


def write_dataset(folder: Path, images: int = 280) -> None:
    """Five captions an image, of which at most three differ, as in the real sets. The split is 80, 10 and 10%."""
    rng, entries = Random(0), []
    (folder / "imgs").mkdir(parents=True, exist_ok=True)
    for number in range(images):
        image, phrases = paint(rng, number)
        image.save(folder / "imgs" / f"demo_{number}.png")
        distinct = [f"{rng.choice(OPENINGS)}{phrase} .".capitalize() for phrase in phrases[: rng.choice((1, 2, 3, 3))]]
        captions = distinct + rng.choices(distinct, k=5 - len(distinct))
        entries.append(
            {
                "filename": f"demo_{number}.png",
                "imgid": number,
                "split": {8: "val", 9: "test"}.get(number % 10, "train"),
                "sentences": [{"raw": caption} for caption in captions],
            }
        )
    write_json(folder / "dataset.json", {"dataset": "sdrsic demo (generated)", "images": entries})


def write_corpus(folder: Path, pairs: int = 8000) -> None:
    """News-like sentences about the scenes; a headline keeps the subject of the first one."""
    rng = Random(1)
    phrases = sorted({phrase for kind in range(12 * len(PAINTERS)) for phrase in paint(rng, kind)[1]})

    def sentence(subject: str) -> str:
        return " ".join(f"{rng.choice(SOURCES)} {rng.choice(OPENINGS)}{subject} {rng.choice(ASIDES)} .".split())

    for split, count in (("train", pairs), ("valid", pairs // 20)):
        subjects = [rng.sample(phrases, rng.randint(1, 4)) for _ in range(count)]
        write_text(folder / f"{split}.article.txt", "".join(" ".join(map(sentence, row)) + "\n" for row in subjects))
        write_text(folder / f"{split}.title.txt", "".join(row[0] + "\n" for row in subjects))
