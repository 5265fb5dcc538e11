"""Opening a model, and captioning imagery with it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sdrsic.api.arguments import Place, Scale, without_none

if TYPE_CHECKING:
    from sdrsic.inference.model import Model


def load(
    folder: Place | None = None,
    *,
    device: str | None = None,
    weights: Place | Sequence[Place] | None = None,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    beam: int | None = None,
    consensus: int | None = None,
) -> "Model":
    """Open a model folder, or by default the ready model.

    ``device`` is ``cpu``, ``cuda``, ``cuda:N`` or ``mps``; by default, the best there is. ``weights`` is a local
    copy of the encoder's weights, for when the hub is out of reach or the file that trained the model has moved.
    For joined networks it is a list, in their order.

    Images are read as the training images were, unless ``bands`` (red, green and blue, counted from 1), ``scale`` (the
    values of black and white, or ``auto`` to stretch each image by itself) or ``nodata`` says otherwise.

    The search is the model's own, unless ``beam`` asks for a beam search of that width, or ``consensus`` for the
    consensus of that many samples.
    """
    from sdrsic.formats.model_folder import model_folder
    from sdrsic.imagery.pixels import ImagerySettings
    from sdrsic.inference.model import open_model
    from sdrsic.runtime.devices import pick_device

    imagery = ImagerySettings.parse({"bands": bands, "scale": scale, "nodata": nodata}, "", Path("load()"))
    copies = [os.fspath(copy) for copy in ([weights] if isinstance(weights, str | os.PathLike) else weights or [])]
    return open_model(
        model_folder(folder or "ready"),
        pick_device(device),
        copies,
        imagery,
        without_none(beam=beam, consensus=consensus),
    )
