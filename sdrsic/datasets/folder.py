"""A user's dataset folder: its annotations, checked, and the file of each image."""

import re
from collections import defaultdict
from pathlib import Path

from sdrsic.core.errors import SdrsicError, some
from sdrsic.datasets.layouts import Entry, read_annotations
from sdrsic.datasets.tables import SPLITS
from sdrsic.imagery.images import walk

HOW_TO_SPLIT = (
    "Set each `split` to train, val or test. For Flickr or COCO, put Karpathy's dataset_flickr8k.json, "
    "dataset_flickr30k.json or dataset_coco.json in that folder."
)
COCO_2014 = re.compile(r"(?:train|val)2014/COCO_\w+2014_(?=\d{12}\.jpg$)")  # the 2017 release drops this prefix


def read_dataset(folder: Path) -> tuple[list[Entry], dict[str, str]]:
    """The entries, and each image's path within the folder."""
    entries = read_annotations(folder)
    if loose := [entry.name for entry in entries if entry.split is None]:
        raise SdrsicError(f"{folder}: no split is given for {some(loose)}. {HOW_TO_SPLIT}")
    if empty := [split for split in SPLITS if all(entry.split != split for entry in entries)]:
        raise SdrsicError(f"{folder} has no image in the {empty[0]} split. Training needs train, val and test images.")
    if sum(entry.split == "val" for entry in entries) == 1:
        raise SdrsicError(f"{folder} has one val image, whose CIDEr would always be 0. Move more images to val.")
    if mute := [entry.name for entry in entries if not any(map(str.isalnum, "".join(entry.captions)))]:
        raise SdrsicError(f"{folder}: no caption is given for {some(mute)}. Add captions, or remove those entries.")
    return entries, _locate([entry.name for entry in entries], folder)


def _locate(names: list[str], folder: Path) -> dict[str, str]:
    """Find each name wherever it lies under the folder: datasets differ in what they call their image folder."""
    by_file_name = defaultdict(list)
    for path in walk(folder):
        by_file_name[path.rpartition("/")[2]].append(path)

    def ending_in(name: str) -> list[str]:
        return [path for path in by_file_name[name.rpartition("/")[2]] if f"/{path}".endswith(f"/{name}")]

    paths = {}
    for name in names:
        matches = ending_in(name) or ending_in(COCO_2014.sub("", name))
        if len(matches) > 1 and name not in matches:
            raise SdrsicError(f"{folder}: {name} could be {' or '.join(matches[:2])}. Keep one of them there.")
        if matches:
            paths[name] = name if name in matches else matches[0]
    if missing := [name for name in names if name not in paths]:
        links = [path.name for path in folder.iterdir() if path.is_symlink() and path.is_dir()]
        why = f" {links[0]} is a link, and DVC would not see edits behind it." if links else ""
        raise SdrsicError(
            f"{folder} lacks {len(missing):,} of the {len(names):,} images that its annotations name: "
            f"{some(missing)}.{why} Put the images in that folder, or in one below it."
        )
    return paths
