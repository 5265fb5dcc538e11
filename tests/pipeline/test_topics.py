import csv
import io
import json

import pytest

import sdrsic as api

NAME = "tiny-resnet18-topic-0"
MODEL = f"data/models/{NAME}"


def evaluated(workspace):
    """Each held-out image's rows under its predicted topics."""
    images = {}
    for split in ("val", "test"):
        for row in json.loads((workspace.root / f"data/topic_predictions/{NAME}/{split}.json").read_text()):
            if row["predicted"]:
                images.setdefault(f"data/raw/tiny/imgs/{row['file_name']}", []).append(row)
    return images


def test_every_model_is_scored_by_topic_and_the_topic_model_on_its_topics_too(finished):
    scores = json.loads((finished.root / "metrics/by_topic.json").read_text())["tiny"]["resnet18"]
    assert list(scores) == ["nic", "sdrsic", "topic"]
    assert len({row["groups_per_image"] for row in scores.values()}) == 1
    assert {"topic_f1", "one_recall", "predicted_cider", "captions_per_image"} <= scores["topic"].keys() - scores["nic"]
    assert f"{scores['topic']['topic_consistency']:.1f}" in finished.output.partition("By topic")[2]


def test_the_report_has_the_captions_by_topic_the_confidences_and_the_kept_epoch(finished):
    def read(path):
        return json.loads((finished.root / path).read_text())

    page = (finished.root / "report/index.html").read_text()
    gallery = json.loads(page.partition('application/json">')[2].partition("</script>")[0])
    (run,) = gallery["models"][-1]["runs"]
    written = [(topic, gallery["texts"][text]) for image in run["byTopic"] for topic, text, *_ in image]
    assert written == [(row["topic"], row["caption"]) for row in read(f"data/topic_predictions/{NAME}/test.json")]
    for image, rows in zip(gallery["images"], run["byTopic"], strict=True):
        assert {topic for *_, topic in image["references"]} <= {topic for topic, *_ in rows}
    assert run["confidence"] == list(read(f"data/predictions/{NAME}/confidence.json").values())
    assert f"{NAME}: epoch {read(f'{MODEL}/model.json')['training']['epoch']} was kept" in page


def test_command_prints_the_evaluated_captions_without_repeats(finished):
    images = evaluated(finished)
    printed = json.loads(finished.run("caption", *images, "--model", MODEL, "--topics", "--format=json").stdout)
    for image, rows in images.items():
        ours = [row for row in printed if row["image"] == image]
        assert [row["caption"] for row in ours] == list(dict.fromkeys(row["caption"] for row in rows))
        assert (ours[0]["topic"], ours[0]["probability"]) == pytest.approx(
            (rows[0]["topic"], rows[0]["probability"]), abs=1e-3
        )


def test_command_and_api_give_one_topics_caption_by_number_or_word(finished):
    image, rows = next(iter(evaluated(finished).items()))
    model = api.load(finished.root / MODEL)
    found = model.caption_topics(finished.root / image)[0]
    assert isinstance(found, api.TopicCaption)
    assert found.caption == rows[0]["caption"]
    assert found.words == model.topics[found.topic]
    line = f"topic {found.topic} ({', '.join(found.words[:3])}) {found.probability:.2f}\t{found.caption}\n"
    assert finished.run("caption", image, "--model", MODEL, "--topic", found.topic).stdout == line

    asked = model.caption_topic(finished.root / image, "river")
    assert "river" in asked.words
    table = finished.run("caption", image, "--model", MODEL, "--topic", "River", "--format=csv").stdout
    (row,) = csv.DictReader(io.StringIO(table))
    assert (row["caption"], row["topic"], row["words"]) == (asked.caption, str(asked.topic), " ".join(asked.words))
    with pytest.raises(api.SdrsicError, match=f"rivre.*\n  river: topic {asked.topic}"):
        model.caption_topic(finished.root / image, "rivre")


@pytest.mark.parametrize(
    ("options", "message"), [(["--topic=1"], "one of the two"), (["--format=coco"], "one caption")]
)
def test_options_that_clash_with_topics_are_refused(sdrsic, options, message):
    assert message in sdrsic("caption", "a.png", "--model=.", "--topics", *options, status=1).stderr


def test_a_model_without_topics_says_so(finished, dataset):
    model = api.load(finished.root / "data/models/tiny-resnet18-nic-0")
    assert model.topics == []
    with pytest.raises(api.SdrsicError, match="`nic` that has no topics"):
        model.caption_topics(dataset / "imgs/demo_0.png")
