import copy

import pytest
import torch
from on_devices import ERRORS, attention_of, autocast, error, plain_attention
from support import as_rows, random_dialogues
from torch.nn import functional

from dialoflow import DialoFlowCollator
from dialoflow.models import packed_attention
from dialoflow.models.chunked_loss import chunked_loss
from dialoflow.models.loss_vocabulary import LossVocabulary


def long_and_short(tokenizer, rate):
    """Some dialogues fill the window, and with their swaps cross the kernels' blocks."""
    dialogues = random_dialogues(12)
    return DialoFlowCollator(tokenizer, swap_rate=rate)(as_rows([*dialogues[:5], sum(dialogues, []), ["Hi"]]))


@pytest.mark.parametrize("rate", [0, 0.7])
@pytest.mark.parametrize("width", [12, 64])
def test_packed_attention_and_its_gradient_are_the_plain_ones(model, tokenizer, device, dtype, rate, width):
    (attend, mask), layer = attention_of(model, long_and_short(tokenizer, rate)), model.transformer.h[0].attn
    torch.manual_seed(0)
    states = torch.randn(len(mask), 3, 4, width).to(device, dtype).requires_grad_()
    exact, direction = states.detach().cpu().double().requires_grad_(), torch.randn(len(mask), 4, width).to(dtype)
    found, expected = attend(layer, states), plain_attention(exact, mask, layer.scaling)
    found.backward(direction.to(device))
    expected.backward(direction.double())
    assert error(found, expected) < ERRORS[dtype] / 4
    for part in range(3):
        assert error(states.grad[:, part], exact.grad[:, part]) < ERRORS[dtype] / 4


def test_the_backward_pass_drops_what_the_forward_pass_dropped(model, tokenizer, device, dtype):
    attend, mask = attention_of(model, long_and_short(tokenizer, 0.7))
    layer = copy.deepcopy(model.transformer.h[0].attn).train()
    layer.attn_dropout.p = 0.5
    torch.manual_seed(0)
    states = torch.randn(len(mask), 3, 4, 64).to(device, dtype).requires_grad_()
    mixed = attend(layer, states)
    mixed.backward(mixed.detach())
    # The output is linear in the values, so these agree under the same dropped weights only.
    assert error((states.grad[:, 2].float() * states[:, 2]).sum(), mixed.float().square().sum()) < 0.01
    assert error(mixed, attend(layer.eval(), states)) > 0.5


def test_all_dialogues_take_one_kernel(gpu, dtype):
    assert packed_attention._varlen_kernel(torch.zeros(1, 3, 12, 64, dtype=dtype, device=gpu), 0.0)


def test_the_chunked_loss_is_the_cross_entropy(device, dtype):
    torch.manual_seed(0)
    count = 3000 if device.type == "cpu" else 20_000  # Several chunks.
    exact = [torch.randn(rows, columns).requires_grad_() for rows, columns in ((count, 32), (501, 32), (90, 501))]
    turns, labels = torch.randint(90, (count,)).sort().values, torch.randint(501, (count,))
    expected = functional.cross_entropy(exact[0] @ exact[1].T + exact[2][turns], labels, reduction="sum")
    inputs = [part.detach().to(device).requires_grad_() for part in exact]
    with autocast(device, dtype):
        found = chunked_loss(inputs[0], LossVocabulary(inputs[1], embeds=False), labels.to(device), inputs[2], turns)
    assert error(found, expected) < ERRORS[dtype] / 4
    for own, plain in zip(torch.autograd.grad(found, inputs), torch.autograd.grad(expected, exact), strict=True):
        assert error(own, plain) < ERRORS[dtype]
