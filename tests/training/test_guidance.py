import numpy as np
import pytest
import torch

from sdrsic.formats.vocabulary import END, START, UNKNOWN, Vocabulary
from sdrsic.training.fit import Turn, fit
from sdrsic.training.guidance import GuidanceSettings, common_vocabulary, guide, measure_guidance, warm_up
from sdrsic.training.summaries import TOP, Summaries, stack, summarize_captions, summary_figures
from tests.helpers import TRAIN, VOCABULARY, assert_same_loss_and_gradients, caption_task, summarizer


@pytest.fixture
def teacher():
    """It knows only some caption words, and its summaries end at different steps."""
    made = summarizer(["a", ".", "said", "red", "river", "the", "news"])
    made.model.softmax.head.bias.data[END] += 1
    return made


@pytest.fixture
def summaries(teacher, tmp_path):
    summarize_captions(teacher, TRAIN).save(tmp_path / "summaries")
    return Summaries.load(tmp_path / "summaries")


@torch.no_grad()
def dense_summary(teacher, texts, steps, top=None):
    """(steps, V): the whole distribution along the greedy prefix, over the captioner's words; zero past the end."""
    words = teacher.vocabulary.extended(stack(texts))
    step, state = teacher.steps(np.array([words.encode(stack(texts))]))
    dense, word = torch.zeros(steps, len(VOCABULARY)), START
    for k in range(min(steps, teacher.settings.target_length)):
        log_probs, state = step(torch.tensor([word]), state)
        for index in log_probs[0].topk(top or len(words)).indices.tolist():
            if (mine := VOCABULARY.encode([words.words[index]])[0]) != UNKNOWN:
                dense[k, mine] = log_probs[0, index].exp()
        if (word := log_probs.argmax().item()) == END:
            break
    return dense


def dense_terms(task, guided, teacher):
    """For each caption, repeats and all: alpha, the decoder's logits, the summary's distribution, and the targets."""
    pair = 0
    for texts in TRAIN.values():
        for text in dict.fromkeys(texts):
            batch = task.read(np.array([pair]))
            steps = len(batch.targets)
            alpha = torch.full((steps, 1), guided.settings.fixed_alpha or 0)
            if guided.weighting:
                alpha = guided.weighting(batch.images.expand(steps, -1))[0].sigmoid()
            summary = dense_summary(teacher, texts, steps, TOP if guided.settings.mix == "logits" else None)
            yield from [(alpha, batch.logits, summary, batch.targets[:, None])] * texts.count(text)
            pair += 1


@pytest.mark.parametrize("settings", [{}, {"fixed_alpha": 0.3}, {"mix": "logits"}])
def test_eq5_from_the_cache_equals_the_dense_computation(tmp_path, teacher, summaries, settings):
    task = caption_task(tmp_path)
    guided = guide(task, GuidanceSettings(**settings), summaries)
    alpha, logits, summary, targets = map(torch.cat, zip(*dense_terms(task, guided, teacher), strict=True))
    assert (summary.sum(1) == 0).any()
    assert (summary.gather(1, targets) > 0.01).any()
    if guided.settings.mix == "logits":
        mixture = (alpha * logits + (1 - alpha) * summary).softmax(1)
    else:
        mixture = alpha * logits.softmax(1) + (1 - alpha) * summary
    dense = -mixture.gather(1, targets).log().mean()
    assert_same_loss_and_gradients(task.loss(np.random.default_rng(0).permutation(len(task.pairs))), dense, task.model)


def test_guidance_is_measured_over_every_training_word(tmp_path, teacher, summaries):
    task = caption_task(tmp_path, batch_size=3)
    guided = guide(task, GuidanceSettings(), summaries)
    alpha, logits, summary, targets = map(torch.cat, zip(*dense_terms(task, guided, teacher), strict=True))
    share = ((1 - alpha) * summary / (alpha * logits.softmax(1) + (1 - alpha) * summary)).gather(1, targets)
    overall, by_step = measure_guidance(task, guided)
    assert 0 < overall["guided_words"] == pytest.approx(100 * (share > 0.1).float().mean().item(), abs=0.01)
    assert overall["alpha"] == pytest.approx(alpha.mean().item(), abs=1e-4)
    assert [row["step"] for row in by_step] == list(range(1, 11))
    assert all(0.268 < row["alpha"] < 0.732 for row in by_step)


@pytest.mark.parametrize("case", ["silent summary", "alpha of one"])
def test_without_the_summarys_term_the_gradient_is_nics(tmp_path, summaries, case):
    task = caption_task(tmp_path)
    task.captioner.decoder.output.bias.data[END] = -200  # a probability that float32 cannot hold
    rows = np.arange(len(task.pairs))
    plain, alpha = task.loss(rows), 1.0 if case == "alpha of one" else 0.5
    if case == "silent summary":
        summaries.target_probs = np.zeros_like(summaries.target_probs)
    guide(task, GuidanceSettings(fixed_alpha=alpha), summaries)
    assert_same_loss_and_gradients(task.loss(rows) + np.log(alpha), plain, task.model)


@pytest.mark.parametrize("architecture", ["glstm", "attention", "transformer"])
def test_any_decoder_learns_under_guidance(tmp_path, summaries, architecture):
    task = caption_task(tmp_path, architecture=architecture, epochs=6, min_steps=60, learning_rate=0.03)
    guided = guide(task, GuidanceSettings(), summaries)
    before = measure_guidance(task, guided)[0]
    fit(task, task.captioner.settings, Turn(0, "test"))
    assert measure_guidance(task, guided)[0]["alpha"] != before["alpha"]
    assert all(
        text in texts for text, texts in zip(task.captioner.caption_all(task.features), TRAIN.values(), strict=True)
    )


def test_warm_up_is_nics_first_epochs(tmp_path):
    nic, warm, cold, untrained = (caption_task(tmp_path, epochs=epochs) for epochs in (2, 9, 9, 9))
    fit(nic, nic.captioner.settings, Turn(7, "test"))
    warm_up(warm, 2, Turn(7, "test"))
    warm_up(cold, 0, Turn(7, "test"))
    torch.testing.assert_close(warm.model.state_dict(), nic.model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(cold.model.state_dict(), untrained.model.state_dict(), rtol=0, atol=0)


def test_summary_reads_the_whole_stack(teacher, summaries):
    assert list(summaries.texts.values()) == [" ".join(s) for s in teacher.summarize(list(map(stack, TRAIN.values())))]
    long = {"image": ["a red roof"] * 30 + ["zebra"]}
    assert summarize_captions(teacher, long).target_probs[4] > 0  # "zebra" can only be copied, from word 121


def test_share_of_summaries_drawn_from_the_first_caption(summaries):
    summaries.texts = {"a": "a roof", "b": "planes two", "c": "a river", "d": "a forest"}
    assert summary_figures(summaries, TRAIN) == {"words_per_summary": 2, "first_caption_only": 50}


@pytest.mark.parametrize(("size", "words"), [(0, ["a", "b"]), (7, ["a", "b", "x"]), (99, ["a", "b", "x", "y"])])
def test_common_vocabulary_keeps_every_caption_word(size, words):
    assert common_vocabulary(Vocabulary("ab"), Vocabulary("xay"), size).words[4:] == words
