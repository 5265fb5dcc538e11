"""An index is bound to one encoder and one tiling, which never change. Any model of that encoder may describe it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sdrsic.encoders.text import TextTower
from sdrsic.encoders.weights import with_weights
from sdrsic.formats.features import EncoderInfo
from sdrsic.formats.model_folder import READY
from sdrsic.imagery.plan import Plan
from sdrsic.indexing.manifest import Manifest, ModelRecord, essentials
from sdrsic.indexing.parts import FEATURES, Part
from sdrsic.indexing.version1 import with_its_model
from sdrsic.inference.model import Model, open_model
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.indexing.update import Request


class Binding(NamedTuple):
    model: Model
    manifest: Manifest  # as it will be after the update, but for its parts
    plan: Plan


def bind(asked: "Request", recorded: Manifest | None, parts: Sequence[Part]) -> Binding:
    """Open the model, and check it and the flags against what the index was made with."""
    folder, copies = asked.folder, [str(Path(copy).absolute()) for copy in asked.weights]
    if recorded and not copies:
        copies = [recorded.locate(copy, folder) for copy in recorded.model.weights]
    place = asked.model or (recorded.model_folder(folder) if recorded else None)
    model = open_model(place, asked.device, copies, asked.imagery)
    captioner, encoder = model.captioner, with_weights(model.captioner.encoder, copies, model.folder)
    encoder = {name: value for name, value in encoder.items() if name not in ("views", "varied")}  # of training
    is_ready = model.folder.resolve() == READY.resolve()
    record = ModelRecord(folder=None if is_ready else str(model.folder.resolve()), sha256=model.digest, weights=copies)
    manifest = Manifest(model=record, tile_metres=captioner.tile_metres, **asked.flags)
    if recorded:
        _require_same_flags(asked, recorded)
        if not recorded.model.sha256:  # its manifest was lost, so only the parts tell which model made it
            if recorded.format > 1 and any(part.model != model.digest for part in parts):
                raise SdrsicError(f"{folder} was not described by {record.name}. Give the model that did as --model.")
        elif recorded.format > 1 and (not parts or any(part.has_features for part in parts)):
            _require_same_encoder(recorded, encoder, record, folder)
            encoder |= {"preprocessing": recorded.encoder["preprocessing"]}
        elif recorded.model.sha256 != model.digest:
            _require_same_text_space(recorded, encoder, record, folder, asked.device)
        manifest = recorded.model_copy(
            update={"tile_metres": recorded.tile_metres if recorded.encoder else captioner.tile_metres}
        )
    match = f"{FEATURES}/match-{model.digest[:24]}.safetensors" if captioner.match else None
    described = {"encoder": encoder, "feature_width": captioner.width, "tags": captioner.tag_names, "match": match}
    manifest = manifest.model_copy(update=described | {"model": record})
    return Binding(model, manifest, manifest.plan())


def _require_same_flags(asked: "Request", recorded: Manifest) -> None:
    given = {"tile": asked.tile, "overlap": asked.overlap, **asked.imagery.model_dump()}
    for name, value in {"tile": recorded.tile, "overlap": recorded.overlap, **recorded.imagery.model_dump()}.items():
        if given[name] not in (None, value):
            shown = ",".join(f"{number:g}" for number in value) if isinstance(value, list) else value
            made = f"without --{name}" if value is None else f"with --{name} {shown}"
            raise SdrsicError(f"{asked.folder} was made {made}. Leave out --{name}, or give another --output.")


def _require_same_encoder(recorded: Manifest, encoder: EncoderInfo, model: ModelRecord, folder: Path) -> None:
    if essentials(recorded.encoder) != essentials(encoder):
        raise _other_encoder(recorded, model, folder)


def _require_same_text_space(
    old: Manifest, encoder: EncoderInfo, model: ModelRecord, folder: Path, device: str | None
) -> None:
    """Refuse a model under which a search by words would no longer find the old rows, which have no features."""
    former = old.encoder or with_its_model(old, folder, None, model.weights, device)[0].encoder
    if former["weights_sha256"] != encoder["weights_sha256"] or not TextTower.of(encoder):
        raise _other_encoder(old, model, folder)


def _other_encoder(recorded: Manifest, model: ModelRecord, folder: Path) -> SdrsicError:
    return SdrsicError(
        f"{folder} holds the features of the encoder of {recorded.model.name}, and {model.name} has another encoder. "
        "Give a model of the same encoder as --model, or make a new index with another --output."
    )
