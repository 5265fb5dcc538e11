"""Join the grid's training images into one dataset, without the near copies of any held-out image."""

from sdrsic.formats.dataset import read_captions
from sdrsic.formats.workspace import METRICS, TOKENS, pool_folder
from sdrsic.runtime.files import write_json
from sdrsic.runtime.params import param
from sdrsic.training.pooling import PooledDataset, write_pool
from stages import run


def main(dataset: str, encoder: str, model: str) -> None:
    folder, val = pool_folder(dataset, encoder, model), read_captions(TOKENS / dataset / "val.json")
    sources = {name: PooledDataset.of(name, encoder) for name in param("grid", "datasets")}
    removed = write_pool(folder, dataset, sources, val, param("vocabulary").get("min_count", 1))
    write_json(METRICS / "pools" / f"{folder.name}.json", {"near_copies": removed})


if __name__ == "__main__":
    run(main)
