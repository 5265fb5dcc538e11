"""A one-layer ``nn.LSTM`` run on packed tokens, computing the same values with half the work.

Half of an LSTM's arithmetic is the product of its inputs with ``weight_ih``. A batch of captions has many tokens
but few distinct words, so that product is taken once per distinct input and then looked up. What remains is the
recurrence, whose hand-written backward pass takes the weight's gradient in one large product.
On a GPU, cuDNN's fused kernels do the whole job.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from sdrsic.sequence.packing import Packing

State = tuple[Tensor, Tensor]  # hidden and cell state, each (B, H)


def run_lstm(
    lstm: nn.LSTM,
    table: Tensor,
    rows: Tensor,
    packing: Packing,
    state: State | None = None,
    context: Tensor | None = None,
) -> tuple[Tensor, State]:
    """Return every token's output (N, H) and each sequence's last state.

    Token n's input is ``table[rows[n]]``, followed by its sequence's row of ``context`` if there is one.
    The initial state is zero unless given.
    """
    if state is not None:
        order = packing.send(packing.order)
        state = state[0].index_select(0, order), state[1].index_select(0, order)
    run = _run_projected if table.device.type == "cpu" else _run_builtin
    outputs, (hidden, cell) = run(lstm, table, rows, packing, state, context)
    rank = packing.send(packing.order.argsort())
    return outputs, (hidden.index_select(0, rank), cell.index_select(0, rank))


def _run_builtin(
    lstm: nn.LSTM, table: Tensor, rows: Tensor, packing: Packing, state: State | None, context: Tensor | None
) -> tuple[Tensor, State]:
    inputs = table.index_select(0, rows)
    if context is not None:
        inputs = torch.cat([inputs, context.index_select(0, packing.send(packing.sequence))], 1)
    packed = PackedSequence(inputs, torch.tensor(packing.sizes))
    outputs, (hidden, cell) = lstm(packed, state and (state[0][None], state[1][None]))
    return outputs.data, (hidden[0], cell[0])


def _run_projected(
    lstm: nn.LSTM, table: Tensor, rows: Tensor, packing: Packing, state: State | None, context: Tensor | None
) -> tuple[Tensor, State]:
    gates = project_inputs(lstm, table).index_select(0, rows)  # (N, 4H)
    if context is not None:
        gates += project_context(lstm, context).index_select(0, packing.send(packing.sequence))
    outputs, hidden, cell = _Recurrence.apply(gates, lstm.weight_hh_l0, *(state or (None, None)), packing.sizes)
    return outputs, (hidden, cell)


def project_inputs(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
    """What the leading input columns, and the biases, add to the gates: (·, 4H)."""
    weight, bias_ih, bias_hh = (lstm.get_parameter(f"{name}_l0") for name in ("weight_ih", "bias_ih", "bias_hh"))
    return F.linear(inputs, weight[:, : inputs.shape[1]], bias_ih + bias_hh)


def project_context(lstm: nn.LSTM, context: Tensor) -> Tensor:
    """What the trailing input columns add to the gates: (·, 4H)."""
    return F.linear(context, lstm.get_parameter("weight_ih_l0")[:, -context.shape[1] :])


def step_lstm(lstm: nn.LSTM, gates: Tensor, state: State | None) -> State:
    """One step of decoding, without gradients. ``gates`` holds the projected inputs and is overwritten."""
    if state is not None:
        gates.addmm_(state[0], lstm.get_parameter("weight_hh_l0").T)
    enter, forget, candidate, leave = _activate_(gates)
    cell = enter * candidate
    if state is not None:
        cell.addcmul_(forget, state[1])
    return _tanh(cell).mul_(leave), cell


def _tanh(x: Tensor, out: Tensor | None = None) -> Tensor:
    """tanh x = 2 sigmoid(2x) - 1, and torch's sigmoid is three times as fast as its tanh on a CPU."""
    return torch.mul(x, 2, out=out).sigmoid_().mul_(2).sub_(1)


def _activate_(gates: Tensor) -> tuple[Tensor, ...]:
    """Apply the four gates' activations in place (Eq. 3 of SD-RSIC), with one sigmoid over all of them."""
    parts = gates.chunk(4, 1)
    parts[2].mul_(2)
    gates.sigmoid_()
    parts[2].mul_(2).sub_(1)
    return parts


class _Recurrence(torch.autograd.Function):
    """From projected inputs (N, 4H), which it overwrites, to outputs (N, H) and the last states."""

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, weight: Tensor, hidden: Tensor | None, cell: Tensor | None, sizes: list[int]
    ) -> tuple[Tensor, Tensor, Tensor]:
        gates = gates.detach()
        outputs, cells, squashed = (gates.new_empty(len(gates), weight.shape[1]) for _ in range(3))
        last_hidden, last_cell = (gates.new_empty(sizes[0], weight.shape[1]) for _ in range(2))
        ctx.save_for_backward(weight, hidden, cell, gates, outputs, cells, squashed)
        ctx.sizes = sizes
        steps = zip(sizes, [*sizes[1:], 0], *(x.split(sizes) for x in (gates, outputs, cells, squashed)), strict=True)
        for size, going_on, gate, output, new_cell, new_squashed in steps:
            if hidden is not None:
                gate.addmm_(hidden[:size], weight.T)
            enter, forget, candidate, leave = _activate_(gate)
            torch.mul(enter, candidate, out=new_cell)
            if cell is not None:
                new_cell.addcmul_(forget, cell[:size])
            hidden, cell = torch.mul(leave, _tanh(new_cell, out=new_squashed), out=output), new_cell
            if going_on < size:
                last_hidden[going_on:size], last_cell[going_on:size] = hidden[going_on:], cell[going_on:]
        return outputs, last_hidden, last_cell

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_hidden: Tensor, d_cell: Tensor) -> tuple[Tensor | None, ...]:
        weight, first_hidden, first_cell, *saved = ctx.saved_tensors
        sizes = ctx.sizes
        gates, outputs, cells, squashed = (x.split(sizes) for x in saved)
        hiddens_before, cells_before = (first_hidden, *outputs[:-1]), (first_cell, *cells[:-1])
        d_gates = saved[0]  # each gate gives way to its gradient, which keeps the work in the cache
        d_hidden, d_cell = d_hidden.clone(), d_cell.clone()  # row b waits, untouched, until its sequence's last step
        through_sigmoid, through_tanh = torch.ops.aten.sigmoid_backward.grad_input, torch.ops.aten.tanh_backward
        steps = zip(sizes, gates, squashed, cells_before, d_outputs.split(sizes), strict=True)
        for size, gate, tanh_cell, cell_before, d_output in reversed(list(steps)):
            enter, forget, candidate, leave = gate.chunk(4, 1)
            dh = d_hidden[:size].add_(d_output)
            dc = d_cell[:size].addcmul_(through_tanh.default(dh, tanh_cell), leave)
            d_enter, d_candidate = dc * candidate, dc * enter
            through_sigmoid(dh.mul_(tanh_cell), leave, grad_input=leave)
            through_sigmoid(d_enter, enter, grad_input=enter)
            through_tanh.grad_input(d_candidate, candidate, grad_input=candidate)
            if cell_before is None:
                forget.zero_()
                break
            d_forget = dc * cell_before[:size]
            dc.mul_(forget)
            through_sigmoid(d_forget, forget, grad_input=forget)
            torch.mm(gate, weight, out=dh)

        fed = [hidden[:size] for hidden, size in zip(hiddens_before, sizes, strict=True) if hidden is not None]
        inputs = torch.cat(fed) if fed else saved[1][:0]
        d_weight = d_gates[len(d_gates) - len(inputs) :].T @ inputs
        if first_hidden is None:
            return d_gates, d_weight, None, None, None
        return d_gates, d_weight, d_hidden, d_cell, None
