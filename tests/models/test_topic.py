import numpy as np
import pytest
import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.heads.base import Written
from sdrsic.decoding.topics import TopicCaptioner, without_repeats
from sdrsic.formats.vocabulary import END, START, Vocabulary
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from sdrsic.training.topics import TopicCritic, over_vocabulary
from tests.helpers import (
    CPU,
    TRAIN,
    VOCABULARY,
    assert_same_loss_and_gradients,
    topic_model,
    topic_task,
)


def test_loss_is_the_papers_equations_written_out(tmp_path):
    task, lda = topic_task(tmp_path), topic_model()
    net, total, count = task.model, 0, 0
    softmax = torch.cat([net.output.weight, net.topic_output.weight], 1)

    def lstm(x, state):
        output, state = net.lstm(x[None], state)
        return output[0], state

    for features, texts in zip(task.base.features[np.arange(4)], TRAIN.values(), strict=True):
        z = torch.tensor(lda.infer(texts).mean(0)).float()
        for text, topic in zip(texts, lda.label(texts), strict=True):
            image, state = lstm(net.image(net.standardize(features)), None)
            predicted = net.predictor(image).sigmoid()  # Eq. 5
            total = total - (z * predicted.log() + (1 - z) * (1 - predicted).log()).sum()  # Eq. 6
            embedding = sum(p * w for p, w in zip(net.phi[topic], net.embedding.weight, strict=True))  # Eq. 7
            mixed = net.mix_image(image) * net.mix_topic(embedding)  # Eq. 8
            ids = VOCABULARY.encode(text.split())
            for word, target in zip([START, *ids], [*ids, END], strict=True):
                output, state = lstm(net.embedding.weight[word], state)
                total = total - (softmax @ torch.cat([output, mixed]) + net.output.bias).log_softmax(0)[target]
                count += 1
    assert_same_loss_and_gradients(task.loss(np.arange(len(task.topics))), total / count, net)


def test_a_lemmas_probability_is_shared_among_its_words_by_their_counts():
    model = topic_model()
    model.lexicon["plane"] = model.lexicon["planes"]
    vocabulary = Vocabulary(["a", "plane", "planes", "airport"])
    phi = over_vocabulary(model, vocabulary, {"a": ["a plane", "planes planes planes airport"]})[2]
    planes, airport = model.counts[2, [model.lexicon["planes"], model.lexicon["airport"]]]
    np.testing.assert_allclose(phi, np.array([0, 0, 0, 0, 0, planes / 4, planes * 3 / 4, airport]) / (planes + airport))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("topic")
    task = topic_task(folder, epochs=120, stop_patience=120, learning_rate=0.03)
    validate, epochs = task.validate, iter(range(120))
    task.validate = lambda: {"epoch": next(epochs)} | validate()
    fit(task, task.base.captioner.settings, Turn(0, "test"))
    task.base.captioner.save(folder / "model")
    return TopicCaptioner(Captioner.load(folder / "model", CPU), topic_model()), task.base.features[np.arange(4)]


def test_an_image_gets_the_caption_of_each_of_its_topics(trained):
    captioner, features = trained
    found = captioner.found(features)
    assert [sorted(topics) for topics in found] == [[1], [2], [0], [0, 3]]
    captions = captioner.under(features, found)
    assert {one.words[0]: one.caption for one in captions[3]} == dict(zip(["river", "forest"], TRAIN["d"], strict=True))
    assert captions[3][0].probability >= captions[3][1].probability >= captioner.threshold
    assert [row[0].caption for row in captions] == captioner.captioner.caption(features)
    assert without_repeats(captioner.under(features[3:], [[3, 0, 3]])[0]) == captioner.under(features[3:], [[3, 0]])[0]


def test_a_topic_is_asked_for_by_number_or_word(trained):
    assert [trained[0].resolve(asked) for asked in (3, "1", np.int64(0), " Airport")] == [3, 1, 0, 2]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (4, "no topic 4: this model's topics are 0 to 3"),
        ("-1", "no topic -1"),
        ("airprot", r"The nearest:\n  airport: topic 2 \(planes, airport\)\n.*\n.*$"),
        ("the", "No topic has the word 'the'"),
        ("", "No topic has the word ''"),
    ],
)
def test_an_unknown_topic_gets_suggestions(trained, asked, message):
    with pytest.raises(SdrsicError, match=message):
        trained[0].resolve(asked)


def test_search_penalises_a_repeated_content_word_and_no_other(tmp_path):
    captioner = topic_task(tmp_path, repeat_penalty=2.0).captioner
    found = []
    for search in (captioner.captioner, captioner.plain().captioner):
        with torch.no_grad():
            step, state = search.steps(search.decoder.embed(torch.ones(1, 6)))
            for word in [START, *VOCABULARY.encode(["a", "red", "roof", "red"])]:
                log_probs, state = step(torch.tensor([word]), state)
        found.append(log_probs[0].nan_to_num(neginf=0))
    changed = {
        word: value for word, value in zip(VOCABULARY.words, (found[0] - found[1]).tolist(), strict=True) if value
    }
    assert changed == pytest.approx({"red": -4, "roof": -2}, abs=1e-5)


def test_stress_rises_only_for_captions_that_stray_and_the_first_try_stands_if_none_fits(tmp_path):
    captioner = topic_task(tmp_path, stress=[1.0, 2.0, 3.0]).captioner
    tries, seen = iter([["a roof", "a road", "a house"], ["planes", "red"], ["the river"]]), []
    captioner.captioner.search = lambda images: seen.append(images[-1]) or [Written(text, 1) for text in next(tries)]
    (found,) = captioner.under(torch.ones(1, 6), [[1, 2, 3]])
    assert [one.caption for one in found] == ["a roof", "planes", "a house"]
    assert not torch.equal(seen[0], seen[1])
    torch.testing.assert_close(seen[2] - seen[1], seen[1] - seen[0])


def test_an_ensemble_of_two_alike_writes_by_topic_as_one_does(tmp_path):
    task = topic_task(tmp_path, epochs=20, learning_rate=0.05)
    fit(task, task.base.captioner.settings, Turn(0, "test"))
    one, features = task.base.captioner, task.base.features[np.arange(4)]
    two = Captioner(one.settings.model_copy(update={"members": 2}), one.vocabulary, one.encoder, 6, CPU, one.topics)
    for member in two.members:
        member.load_state_dict(one.network.state_dict())
    two.network.eval()
    both = TopicCaptioner(two, task.captioner.lda)
    assert both.found(features) == task.captioner.found(features)
    ours, theirs = ([c.caption for row in m.under(features, [[0, 3]] * 4) for c in row] for m in (both, task.captioner))
    assert ours == theirs and len(set(ours)) > 1


def test_tuning_rewards_a_sample_by_the_captions_of_its_own_topic(tmp_path):
    task = topic_task(tmp_path)
    critic = TopicCritic(task, 2)
    river, forest = np.flatnonzero(critic.images == 3)
    caption = np.array([[*VOCABULARY.encode(["green", "trees", "by", "a", "river"]), END]])
    assert critic.rewards(caption, np.array([river])) > 3 * critic.rewards(caption, np.array([forest]))
    critic.loss(np.array([river, forest])).backward()
    assert task.model.predictor.weight.grad.abs().sum() > 0
