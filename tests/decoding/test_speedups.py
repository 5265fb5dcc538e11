import copy

import pytest
import torch
from torch import nn

from sdrsic.decoding.speedups import FastDropout, FastLSTM
from sdrsic.models import MODELS
from sdrsic.models.base import Decoder, Sizes
from sdrsic.models.layers import WordLSTM
from tests.helpers import assert_same_loss_and_gradients, caption_task


@pytest.mark.parametrize("lengths", [[3, 1, 5, 3], [1, 1], [4]])
@pytest.mark.parametrize("given", [0, 1, 2], ids=["nothing", "image", "context"])
@pytest.mark.parametrize("kind", [WordLSTM, FastLSTM])
def test_a_padded_batch_is_read_as_torch_reads_each_text(lengths, given, kind):
    count, lstm = len(lengths), kind(6 if given == 2 else 4, 3)
    table, *firsts = inputs = nn.ParameterList([torch.randn(6, 4), torch.randn(count, 4), torch.randn(count, 2)])
    everything = nn.ModuleList([lstm, inputs]).double()
    real = torch.arange(max(lengths) + 1) < torch.tensor(lengths)[:, None]
    words = torch.randint(1, 6, real.shape) * real
    mix = torch.randn(*real.shape, 3) * real[..., None], torch.randn(count, 3), torch.randn(count, 3)

    outputs, last = lstm.read(table, words, lstm.begin(*firsts[:given]) if given else ())
    ours = sum((value * weight).sum() for value, weight in zip((outputs, *last), mix, strict=True))

    plain = 0
    for b, length in enumerate(lengths):
        steps = torch.cat([firsts[0][b, None][: bool(given)], table[words[b, :length]]])
        outputs, (h, c) = lstm(torch.cat([steps, *[firsts[1][b].expand(len(steps), 2)] * (given == 2)], 1))
        plain += (outputs[-length:] * mix[0][b, :length]).sum() + (h * mix[1][b]).sum() + (c * mix[2][b]).sum()
    assert_same_loss_and_gradients(ours, plain, everything, 1e-10)


@pytest.mark.parametrize("architecture", [name for name, kind in MODELS.items() if issubclass(kind, Decoder)])
def test_a_model_trains_and_searches_alike_with_the_plain_layers_that_a_gpu_keeps(tmp_path, architecture):
    task, rows = caption_task(tmp_path, architecture=architecture), torch.arange(7).numpy()
    fast, plain = task.captioner, copy.copy(task.captioner)
    plain.network = MODELS[architecture](fast.settings, Sizes(6, len(fast.vocabulary), len(fast.topics), 3))
    plain.network.load_state_dict(fast.network.state_dict(keep_vars=True), assign=True)
    assert not any(isinstance(layer, FastLSTM | FastDropout) for layer in plain.network.modules())
    assert any(isinstance(layer, FastDropout) for layer in fast.network.modules())

    ours, task.captioner = task.loss(rows), plain
    assert_same_loss_and_gradients(ours, task.loss(rows), fast.network)
    features = task.features[rows[:4]]
    assert fast.caption(features) == plain.caption(features)


@pytest.mark.parametrize("p", [0.0, 0.2, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(p):
    ones = torch.ones(1001, 401)
    out = FastDropout(p)(ones)
    dropped = out.flatten() == 0
    assert dropped.float().mean().item() == pytest.approx(p, abs=0.005)
    assert (dropped[1:] & dropped[:-1]).float().mean().item() == pytest.approx(p * p, abs=0.005)
    assert out.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(FastDropout(p).eval()(ones), ones)
