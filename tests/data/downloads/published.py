"""Small files of the same shape as the published ones."""

import gzip
import io
import json
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

# Image numbers by split, interleaved as in UCM.
NUMBERS = {"train": [1, 2, 10, 11], "val": [3, 12], "test": [4, 5, 6, 7, 8, 9]}
SPLIT = {number: split for split, numbers in NUMBERS.items() for number in numbers}


def picture(number, kind):
    buffer = io.BytesIO()
    Image.frombytes("RGB", (16, 16), random.Random(number).randbytes(16 * 16 * 3)).save(buffer, kind)
    return buffer.getvalue()


def captions(number):
    return [f"There are {number} planes by runway {runway} ." for runway in "ABCDE"]


def karpathy(pattern):
    images = [
        {"filename": pattern.format(n), "imgid": n - 1, "split": split, "sentences": [{"raw": c} for c in captions(n)]}
        for n, split in sorted(SPLIT.items())
    ]
    return json.dumps({"images": images}).encode()


def parquet(rows, group=3):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer, row_group_size=group, compression="zstd")
    return buffer.getvalue()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def records(pairs):
    texts = (
        json.dumps(
            {"graph": {"node": [], "sentence": text}, "compression": {"text": "no"}, "headline": title}, indent=2
        )
        for text, title in pairs
    )
    return gzip.compress("".join(f"{text}\n\n" for text in texts).encode())


def ucm_row(number):
    row = {"file_name": f"{number}.tif", "image": {"bytes": picture(number, "TIFF"), "path": None}}
    return row | {f"caption_{index}": caption for index, caption in enumerate(captions(number), 1)}


def ucm():
    parts = {"train": "train", "val": "validation", "test": "test"}
    return {f"{parts[s]}-00000-of-00001.parquet": parquet([ucm_row(n) for n in ns]) for s, ns in NUMBERS.items()}


def rsicd():
    """The Parquet files swap validation and test and have other captions, as some copies do."""

    def row(number):
        image = {"bytes": picture(number, "JPEG"), "path": None}
        return {"filename": f"rsicd_images/airport_{number}.jpg", "captions": ["not these"], "image": image}

    parts = {"train": "train", "val": "test", "test": "valid"}
    tables = {f"{parts[s]}-00000-of-00001.parquet": parquet([row(n) for n in ns]) for s, ns in NUMBERS.items()}
    return tables | {"dataset_rsicd.json": karpathy("airport_{}.jpg")}


def sydney_members():
    images = {f"images/{number}.tif": picture(number, "TIFF") for number in SPLIT}
    return {"dataset.json": karpathy("{}.tif"), "images/": b"", **images}


def sydney():
    return {"Sydney_captions.zip": zipped(sydney_members() | {"run.sh": b"true"})}


def flickr8k():
    """Image 99 is in no split, and one name has captions but no image."""
    images = {f"Flicker8k_Dataset/{number}_ab.jpg": picture(number, "JPEG") for number in (*SPLIT, 99)}
    names = {**{number: f"{number}_ab.jpg" for number in (*SPLIT, 99)}, 98: "98_ab.jpg.1"}
    tokens = "".join(f"{name}#{i}\t{text}\n" for n, name in names.items() for i, text in enumerate(captions(n)))
    lists = {
        f"Flickr_8k.{split.replace('val', 'dev')}Images.txt": "".join(f"{names[number]}\n" for number in numbers)
        for split, numbers in NUMBERS.items()
    }
    texts = {
        "Flickr8k.token.txt": tokens,
        "Flickr8k.lemma.token.txt": tokens.replace("are", "be"),
        "ExpertAnnotations.txt": "1_ab.jpg\t2_ab.jpg#2\t1\t1\t2\n",
        "CrowdFlowerAnnotations.txt": "1_ab.jpg\t2_ab.jpg#2\t0.0\t0\t3\n",
        "readme.txt": "Cite the paper.\n",
    }
    return {
        "Flickr8k_Dataset.zip": zipped(images | {"__MACOSX/Flicker8k_Dataset/._1_ab.jpg": b"debris"}),
        "Flickr8k_text.zip": zipped(texts | lists | {"__MACOSX/._readme.txt": b"debris"}),
    }


def headlines():
    held_out = [
        ("The U.S. port's café (rebuilt)\n\nisn't open, Dr. Lee said.", "Port's Café [Video]:\r\nNot Open"),
        ("A sentence whose headline has no word.", "..."),
    ]
    return {"comp-data.eval.json.gz": records(held_out)} | {
        f"sent-comp.train{part:02}.json.gz": records(
            (f"Ship {part} left dock {dock} today.", f"Ship {part} leaves dock {dock}") for dock in range(3)
        )
        for part in range(1, 11)
    }


def everything():
    """By path on a mirror."""
    sources = (ucm, rsicd, sydney, flickr8k, headlines)
    return {f"{source.__name__}/{name}": content for source in sources for name, content in source().items()}
