"""`sdrsic.audit` describes a dataset."""

from pathlib import Path
from typing import Any

from sdrsic.api.arguments import Place, without_none


def audit(path: Place, **reading: Any) -> dict[str, Any]:
    """Return what a dataset holds and what is odd about it, as `sdrsic audit --json` prints it.

    ``path`` is the dataset's folder or its annotation file. ``reading`` takes the settings that say how to read it,
    such as ``image_column`` or ``split``.
    """
    from sdrsic.data import audit as findings
    from sdrsic.data.captions.annotations import unpacked
    from sdrsic.data.dataset import DatasetSettings, examine

    settings = DatasetSettings.parse(without_none(**reading), "", Path("audit()"))
    with unpacked(Path(path), settings) as place:
        return findings.audit(examine(place, settings, anywhere=True))
