"""Write out the images that a dataset embeds in Parquet, if it does."""

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import unpack
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import param
from sdrsic.workspace.paths import RAW, UNPACKED, UNPACKED_MARKS
from stages import run


def main(dataset: str) -> None:
    settings = DatasetSettings.parse(param("datasets", dataset), f"datasets.{dataset}")
    write_text(UNPACKED_MARKS / dataset, unpack(RAW / dataset, UNPACKED / dataset, settings))


if __name__ == "__main__":
    run(main)
