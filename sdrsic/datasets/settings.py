"""params.yaml's ``datasets.NAME``, which `sdrsic add` writes from its flags."""

from pydantic import Field

from sdrsic.datasets.reading.options import ReadOptions
from sdrsic.imagery.settings import ImagerySettings


class DatasetSettings(ReadOptions):
    split_seed: int | None = Field(default=None, ge=0, lt=2**32)
    skip_unreadable: bool = False
    imagery: ImagerySettings = ImagerySettings()
