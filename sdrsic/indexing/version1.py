"""Reading an index of version 1, which kept embeddings and no features, and knew a file by its size and time."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from sdrsic.encoders.weights import with_weights
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.imagery.sources import public_name
from sdrsic.indexing.manifest import Manifest
from sdrsic.indexing.parts import EMPTY, HASH, LAYER, SPANS, Part, Span
from sdrsic.results.rows import from_table
from sdrsic.runtime.errors import SdrsicError

# The encoder of that release's ready model. Each embedding began with this encoder's own vector.
READY_WIDTH = 768
READY_ENCODER = {
    "encoder": "transformers",
    "weights": "google/siglip2-base-patch16-224",
    "revision": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "weights_sha256": "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    "grid": 4,
    "cell_width": 768,
    "preprocessing": {"size": 224, "resize": "bicubic", "mean": [0.5] * 3, "std": [0.5] * 3, "imagery": {"tile": 224}},
}


def read_version1(folder: Path, manifest: Manifest) -> tuple[Manifest, list[Part]]:
    """Return the manifest and the parts in today's form. The encoder is known only if the model was the ready one."""
    is_ready = manifest.model.folder is None
    paths = sorted((folder / LAYER).glob(f"{HASH}.parquet"))
    parts = [part for path in paths if (part := _read_part(path, READY_WIDTH if is_ready else None, manifest))]
    known = {"encoder": READY_ENCODER, "tile_metres": 150.0} if is_ready else {}
    return manifest.model_copy(update=known), parts


def with_its_model(
    manifest: Manifest, folder: Path, given: Path | None, weights: Sequence[str], device: str | None
) -> tuple[Manifest, bytes | None]:
    """Return the manifest with its encoder, and the match. Version 1 left both to the model that made the index."""
    from sdrsic.decoding.matching import LearntMatch
    from sdrsic.inference.model import open_model

    model = open_model(given or manifest.model_folder(folder), device, [], ImagerySettings())
    if model.digest != manifest.model.sha256:
        raise SdrsicError(
            f"{folder} was made with {manifest.model.name}, and {model.folder} is another. "
            f"Run `sdrsic index {folder} --model DIR` once with the one that made it."
        )
    captioner = model.captioner
    encoder = with_weights(captioner.encoder, weights or manifest.model.weights, model.folder)
    match = LearntMatch(captioner.match, captioner.vocabulary).to_bytes() if captioner.match else None
    return manifest.model_copy(update={"encoder": encoder, "feature_width": captioner.width}), match


def _read_part(path: Path, width: int | None, manifest: Manifest) -> Part | None:
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
    except pa.ArrowInvalid:
        raise SdrsicError(f"{path} is damaged. Delete it, and index the imagery again to make its rows anew.") from None
    if SPANS not in table.schema.metadata:  # a migration that was interrupted wrote it
        return None
    spans = list(map(Span._make, json.loads(table.schema.metadata[SPANS])))
    spans = [span._replace(image=public_name(span.image)) for span in spans]
    versions, rows = {span.image: span.content for span in spans}, from_table(table.drop_columns("embedding"))
    rows = [row | {"image": (image := public_name(row["image"])), "content": versions[image]} for row in rows]
    vectors = np.stack(table["embedding"].to_numpy())[:, :width] if rows else EMPTY
    return Part.of(rows, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), spans, manifest.model.sha256)


def version_of(image: str) -> str | None:
    """Return the hash by which version 1 knew a local file without side files. Moving a file does not change it."""
    if not Path(image).is_file():
        return None
    status = Path(image).stat()
    return hashlib.sha256(ascii(((status.st_size, status.st_mtime_ns), [], [])).encode()).hexdigest()[:16]
