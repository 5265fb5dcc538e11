"""Join the grid's training images into one dataset, without the near copies of any held-out image."""

from sdrsic.formats.dataset import read_captions
from sdrsic.runtime.files import write_json
from sdrsic.runtime.params import param
from sdrsic.training.pooling import PooledDataset, write_pool
from sdrsic.workspace.paths import METRICS, TOKENS, pool_folder
from stages import run
from stages._training import checked_features


def main(dataset: str, encoder: str, model: str) -> None:
    folder, val = pool_folder(dataset, encoder, model), read_captions(TOKENS / dataset / "val.json")
    names = param("grid", "datasets")
    sources = {name: PooledDataset.of(TOKENS / name, checked_features(name, encoder)) for name in names}
    removed = write_pool(folder, dataset, sources, val, param("vocabulary").get("min_count", 1))
    write_json(METRICS / "pools" / f"{folder.name}.json", {"near_copies": removed})


if __name__ == "__main__":
    run(main)
