"""Texts as the ids of a text tower's tokens, without waiting for its whole tokenizer.

SigLIP 2's tokenizer has 256,000 tokens and 580,000 merges, which take seconds and 400 MB to load. But byte-pair
encoding only makes tokens that occur in the text. So the tables are kept as arrays in the user's cache, and each call
builds a tokenizer from just the rows that its texts can use.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from tokenizers import Tokenizer

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json, remembered_sha256, write_bytes
from sdrsic.runtime.progress import say, wording

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
LARGE = 8 << 20  # the size in bytes from which a tokenizer's file is too slow to load whole


class TextTokenizer:
    """This is the tokenizer in a folder. Its files are read once, when the first text needs them."""

    def __init__(self, folder: Path, length: int) -> None:
        self._folder, self._length = folder, length
        self._file, self._config = (folder / name for name in TOKENIZER)

    def ids(self, texts: Sequence[str], shorten: bool = False) -> np.ndarray:
        """Return ``length`` ids for each text, in lower case and padded, which is how SigLIP was trained.

        A longer text is refused. With ``shorten``, its end is left out, and the user is told.
        """
        lowered = [text.encode(errors="replace").decode().lower() for text in texts]
        try:
            tokenizer = self._pruned(lowered) if self._file.stat().st_size >= LARGE else self._whole
        except SdrsicError:
            raise
        except Exception as error:  # the library raises no narrower kind
            raise SdrsicError(
                f"The tokenizer in {self._folder} is damaged ({error}). Download or save it again."
            ) from None
        encodings = [tokenizer.encode(text) for text in lowered]
        if long := [text for text, encoding in zip(texts, encodings, strict=True) if encoding.overflowing]:
            limit = wording(f"The encoder reads {self._length - 1} words, parts of words and punctuation marks")
            if not shorten:
                raise SdrsicError(f"{limit}, and the text that begins {long[0][:40]!r} has more. Shorten it.")
            say(f"{limit}, so it leaves out the end of {len(long):,} of these {len(texts):,} texts.")
        return np.array([encoding.ids for encoding in encodings])

    @cached_property
    def _whole(self) -> Tokenizer:
        return self._of_fixed_length(Tokenizer.from_file(str(self._file)))

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return _cached_tables(self._file)

    def _pruned(self, texts: Sequence[str]) -> Tokenizer:
        """Build a small tokenizer that gives these texts the same ids as the whole one."""
        tables = self._arrays
        definition = json.loads(tables["definition"].tobytes())
        tokens = tables["tokens"].view(f"S{tables['tokens'].shape[1]}")[:, 0]
        normalised = "\n".join(map(Tokenizer.from_str(json.dumps(definition)).normalizer.normalize_str, texts))
        usable = np.strings.find(normalised.encode(), tokens) >= 0
        vocabulary = {int(number): tokens[number].decode() for number in np.flatnonzero(usable)}
        merges = tables["merges"][usable[tables["merges"][:, 2]]]
        definition["model"]["vocab"] |= {token: number for number, token in vocabulary.items()}
        definition["model"]["merges"] = [(vocabulary[left], vocabulary[right]) for left, right, _ in merges.tolist()]
        return self._of_fixed_length(Tokenizer.from_str(json.dumps(definition)))

    def _of_fixed_length(self, tokenizer: Tokenizer) -> Tokenizer:
        pad = read_json(self._config)["pad_token"]
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad), length=self._length)
        tokenizer.enable_truncation(self._length)
        return tokenizer


def _cached_tables(file: Path) -> dict[str, np.ndarray]:
    cache = user_cache_path("sdrsic") / "tokenizers" / f"{remembered_sha256(file)}.safetensors"
    with suppress(OSError, SafetensorError):
        return load_file(cache)
    tables = _tables(file)
    with suppress(OSError, SdrsicError):  # a home folder may be full or read-only
        write_bytes(cache, save(tables))
    return tables


def _tables(file: Path) -> dict[str, np.ndarray]:
    """Split a tokenizer into its tokens by id, its merges as (left, right, merged) ids, and the rest of its JSON."""
    definition = read_json(file)
    ids = definition["model"]["vocab"]
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in definition["model"]["merges"])
    merges = np.fromiter(((ids[left], ids[right], ids[left + right]) for left, right in pairs), (np.int32, 3))
    tokens = np.array([token.encode() for token in sorted(ids, key=ids.get)])
    # Special tokens, and those that stand for single bytes, are needed although no text spells them.
    always = [added["content"] for added in definition["added_tokens"]] + [f"<0x{byte:02X}>" for byte in range(256)]
    definition["model"] |= {"vocab": {token: ids[token] for token in always if token in ids}, "merges": []}
    rest = np.frombuffer(json.dumps(definition).encode(), np.uint8)
    return {"tokens": tokens[:, None].view(np.uint8), "merges": merges, "definition": rest}
