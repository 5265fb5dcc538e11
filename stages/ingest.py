"""Read a dataset's folder into an image list, splits, raw captions, its imagery and an audit."""

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import ingest
from sdrsic.runtime.params import param
from sdrsic.workspace.paths import DATASETS, image_folder
from stages import run


def main(dataset: str) -> None:
    settings = DatasetSettings.parse(param("datasets", dataset), f"datasets.{dataset}")
    ingest(image_folder(dataset), DATASETS / dataset, settings)


if __name__ == "__main__":
    run(main)
