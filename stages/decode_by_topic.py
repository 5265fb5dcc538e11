"""Caption the validation and test images under the topics predicted for them, and under their references' topics."""

from sdrsic.captioners.captioner import BATCH, Captioner
from sdrsic.core.files import write_json
from sdrsic.datasets.tables import HELD_OUT, read_captions
from sdrsic.features.store import Features
from sdrsic.paths import MODELS, TOKENS, TOPIC_PREDICTIONS, TOPICS, feature_file
from sdrsic.runtime import pick_device
from sdrsic.topical.captions import TopicCaptioner
from sdrsic.topics.model import TopicModel
from stages import run


def main(dataset: str, encoder: str, name: str) -> None:
    device, lda = pick_device(), TopicModel.load(TOPICS / dataset)
    captioner = TopicCaptioner(Captioner.load(MODELS / name, device))
    for split in HELD_OUT:
        references = read_captions(TOKENS / dataset / f"{split}.json")
        images, labels = list(references), lda.label_images(references)
        features, results = Features(feature_file(dataset, encoder), images, device), []
        for block in features.blocks(BATCH):
            predicted = captioner.found(features[block])
            wanted = [list(dict.fromkeys(own + labels[image])) for image, own in zip(block, predicted, strict=True)]
            for image, own, captions in zip(block, predicted, captioner.under(features[block], wanted), strict=True):
                results += [
                    {"file_name": images[image], "caption": found.caption, "topic": found.topic}
                    | {"probability": round(found.probability, 4), "predicted": found.topic in own}
                    for found in captions
                ]
        write_json(TOPIC_PREDICTIONS / name / f"{split}.json", results)


if __name__ == "__main__":
    run(main)
