"""Generate the demo dataset or the demo corpus."""

from sdrsic.data.demo import write_corpus, write_dataset
from sdrsic.workspace.grid import DEMO_DATASET
from sdrsic.workspace.paths import RAW
from stages import run


def main(name: str) -> None:
    write = write_dataset if name == DEMO_DATASET else write_corpus
    write(RAW / name)


if __name__ == "__main__":
    run(main)
