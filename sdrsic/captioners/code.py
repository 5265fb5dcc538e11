"""Finding the file of a user's own decoder, and deciding whether a model folder's copy of one may run."""

import os
from pathlib import Path

from sdrsic.formats.workspace import DECODERS
from sdrsic.runtime.errors import SdrsicError

STORED = "decoder.py"  # in a model folder
TRUST = "SDRSIC_TRUST_CODE"


def workspace_code(architecture: object) -> bytes:
    """The content of decoders/NAME.py, or nothing if there is no such file."""
    path = DECODERS / f"{architecture}.py"
    return path.read_bytes() if str(architecture).isidentifier() and path.is_file() else b""


def trusted_code(folder: Path, architecture: object) -> bytes:
    """A model folder may come from anyone, so its code runs only if the user has the same code or says so."""
    path = folder / STORED
    code = path.read_bytes() if path.is_file() else b""
    if code and code != workspace_code(architecture) and os.environ.get(TRUST) != "1":
        raise SdrsicError(
            f"{folder} has a decoder of its own, and opening it would run {path}, which differs from every file in "
            f"./{DECODERS}. Go to the workspace that trained it, or read that file and set {TRUST}=1."
        )
    return code
