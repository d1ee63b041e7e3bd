from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from on_devices import ERRORS, attention_of, error, plain_attention
from support import as_rows, batch_of, random_dialogues
from torch.testing import assert_close

from dialoflow import DialoFlowCollator
from dialoflow.models import packed_attention


def kernel(queries, keys, values, sequences, dropout, scale):
    """The contract of CUDA's variable-length kernels."""
    assert sequences.query_offsets.dtype == sequences.key_offsets.dtype == torch.int32
    outputs = []
    for q, k, v in zip(
        queries.split(sequences.query_offsets.diff().tolist()),
        *(part.split(sequences.key_offsets.diff().tolist()) for part in (keys, values)),
        strict=True,
    ):
        assert len(q) <= sequences.most_queries and len(k) <= sequences.most_keys
        mask = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        outputs.append(packed_attention._attend(q, k, v, mask, dropout=dropout, scale=scale))
    return torch.cat(outputs)


@pytest.mark.parametrize("chosen", [None, kernel])
@given(seed=st.integers(0, 1000), rate=st.sampled_from([0, 0.5, 1]))
def test_each_token_sees_its_history_alone(model, tokenizer, chosen, seed, rate):
    batch = DialoFlowCollator(tokenizer, swap_rate=rate)(as_rows(random_dialogues(3, seed)))
    (attend, mask), layer = attention_of(model, batch), model.transformer.h[0].attn
    states = torch.randn(len(mask), 3, 2, 8, generator=torch.Generator().manual_seed(seed))
    with mock.patch.object(packed_attention, "_varlen_kernel", return_value=chosen):
        assert_close(attend(layer, states), plain_attention(states, mask, layer.scaling))


def test_the_rounded_lengths_of_bf16_on_a_cpu_change_nothing(model, tokenizer):
    (attend, mask), layer = attention_of(model, batch_of(tokenizer)), model.transformer.h[0].attn
    states = torch.randn(len(mask), 3, 2, 8, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_()
    results = attend(layer, states), plain_attention(states.double(), mask, layer.scaling)
    assert error(*results) < ERRORS[torch.bfloat16] / 4
    assert (
        error(*(torch.autograd.grad(part.square().sum(), states)[0] for part in results)) < ERRORS[torch.bfloat16] / 4
    )
