import numpy as np
import pytest
import torch
from torch import nn

from sdrsic.sequence import lstm as module
from sdrsic.sequence.dropout import Dropout
from sdrsic.sequence.lstm import run_lstm
from sdrsic.sequence.packing import Packing
from tests.helpers import CPU, assert_same_loss_and_gradients


@pytest.mark.parametrize("lengths", [[3, 1, 5, 3], [1, 1], [4]])
@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("with_context", [False, True])
@pytest.mark.parametrize("path", ["cpu", "gpu"])
def test_packed_run_equals_one_sequence_at_a_time(lengths, with_state, with_context, path, monkeypatch):
    if path == "gpu":  # the code that a GPU runs, here on the CPU
        monkeypatch.setattr(module, "_run_projected", module._run_builtin)
    count, packing = len(lengths), Packing(np.array(lengths), CPU)
    lstm = nn.LSTM(4 + 2 * with_context, 3)
    given = nn.ParameterList([torch.randn(6, 4), torch.randn(count, 2), torch.randn(count, 3), torch.randn(count, 3)])
    everything = nn.ModuleList([lstm, given]).double()
    table, context, hidden, cell = given
    rows = torch.randint(6, (sum(lengths),))
    mix = torch.randn(sum(lengths), 3), torch.randn(count, 3), torch.randn(count, 3)

    outputs, last = run_lstm(
        lstm, table, rows, packing, (hidden, cell) if with_state else None, context if with_context else None
    )
    ours = sum((value * weight).sum() for value, weight in zip((outputs, *last), mix, strict=True))

    plain = 0
    for b, length in enumerate(lengths):
        mine = packing.sequence == b
        inputs = torch.cat([table[rows[mine]], *[context[b].expand(length, 2)] * with_context], 1)
        outputs, (h, c) = lstm(inputs, (hidden[b, None], cell[b, None]) if with_state else None)
        plain += (outputs * mix[0][mine]).sum() + (h * mix[1][b]).sum() + (c * mix[2][b]).sum()
    assert_same_loss_and_gradients(ours, plain, everything, 1e-10)


@pytest.mark.parametrize("p", [0.0, 0.2, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(p):
    ones = torch.ones(1001, 401)
    out = Dropout(p)(ones)
    dropped = out.flatten() == 0
    assert dropped.float().mean().item() == pytest.approx(p, abs=0.005)
    assert (dropped[1:] & dropped[:-1]).float().mean().item() == pytest.approx(p * p, abs=0.005)
    assert out.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(Dropout(p).eval()(ones), ones)
