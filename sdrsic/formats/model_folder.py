"""The model folder: what its files are called, how an earlier version is read, and how one replaces another.

Version 1 kept the n-grams' rarity among the weights, and only for a model that searched by consensus. Version 2 had
no tags and no cells that the encoder's head pools, which a reader of that version would overlook.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save
from torch import Tensor

from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import PARTIAL, read_versioned, sha256, write_bytes, write_json

FORMAT = 3
ABOUT, WEIGHTS, NGRAMS, DECODER = "model.json", "weights.safetensors", "ngrams.safetensors", "decoder.py"
READY = Path(__file__).parents[1] / "ready"  # the model that comes with the package

Tensors = dict[str, Tensor]


def model_folder(name: str | os.PathLike[str]) -> Path:
    """Return a model's folder. ``ready`` means the package's own model, unless a model folder here has that name."""
    return READY if Path(name) == Path(READY.name) and not Path(name, ABOUT).exists() else Path(name)


def head_file(head: str) -> str:
    """Return the name of the file that holds a head. The `parts` of model.json list those that a folder has."""
    return f"{head}.safetensors"


def read_about(folder: Path) -> dict[str, Any]:
    path = folder / ABOUT
    if not path.is_file():
        inside = sorted(found.parent for found in folder.glob(f"*/{ABOUT}"))
        hint = f"Choose one of {some(inside)}." if inside else "`sdrsic repro` writes them under data/models."
        raise SdrsicError(f"{folder} is not a model folder: it has no {ABOUT}. {hint}")
    return read_versioned(path, FORMAT)


def read_tensors(folder: Path, about: dict[str, Any]) -> tuple[Tensors, Tensors]:
    """Return the weights, and the n-grams' rarity if the folder has it."""
    weights, consensus = load_file(folder / WEIGHTS), about["settings"].get("consensus")
    if about["format"] == 1 and consensus:
        return _under("decoder.", weights), _under("consensus.", weights)
    return weights, load_file(folder / NGRAMS) if consensus or (folder / NGRAMS).exists() else {}


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def write_model(folder: Path, about: dict[str, Any], files: dict[str, Tensors], code: bytes) -> None:
    for file, tensors in files.items():
        if tensors:
            write_bytes(folder / file, save({name: one.cpu().contiguous().clone() for name, one in tensors.items()}))
    if code:
        write_bytes(folder / DECODER, code)
    write_json(folder / ABOUT, {"format": FORMAT, **about})


@contextmanager
def replacing(folder: Path, previous: Path) -> Iterator[Path]:
    """Yield a scratch path for a new model, which replaces ``folder`` once it has been written whole.

    The model that was there moves to ``previous``, unless it had the same weights.
    """
    new, old = (folder.with_name(f".{folder.name}.{which}{PARTIAL}") for which in ("new", "old"))
    for leftover in (new, old):  # of a run that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield new
        if (folder / WEIGHTS).is_file() and sha256(folder / WEIGHTS) != sha256(new / WEIGHTS):
            previous.parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(previous, ignore_errors=True)
            shutil.move(folder, previous)
        elif folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
