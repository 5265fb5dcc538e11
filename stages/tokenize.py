"""Tokenize the captions and build the vocabulary."""

from sdrsic.data.tokenizer import VocabularySettings, tokenize_dataset
from sdrsic.runtime.params import param
from sdrsic.workspace.paths import DATASETS, TOKENS
from stages import run


def main(dataset: str) -> None:
    settings = VocabularySettings.parse(param("vocabulary"), "vocabulary")
    tokenize_dataset(DATASETS / dataset, TOKENS / dataset, settings)


if __name__ == "__main__":
    run(main)
