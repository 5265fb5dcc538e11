"""Where a workspace keeps things. dvc.yaml names the same places."""

from pathlib import Path

DECODERS = Path("decoders")
RAW = Path("data/raw")
DATASETS = Path("data/datasets")
TOKENS = Path("data/tokens")
FEATURES = Path("data/features")
SUMMARIZERS = Path("data/summarizers")
SUMMARIES = Path("data/summaries")
TOPICS = Path("data/topics")
MODEL_CODE = Path("data/decoders")
MODELS = Path("data/models")
UNTUNED = Path("data/untuned")
PREDICTIONS = Path("data/predictions")
TOPIC_PREDICTIONS = Path("data/topic_predictions")
STATISTICS = Path("data/statistics")
THUMBNAILS = Path("data/thumbnails")
METRICS = Path("metrics")
REPORT = Path("report")


def feature_file(dataset: str, encoder: str) -> Path:
    return FEATURES / f"{dataset}-{encoder}.h5"
