import copy
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CLOSE, ROOT, as_core, as_rows, batch_of, gradients, random_dialogues
from torch.testing import assert_close

from dialoflow import DialoFlowCollator
from dialoflow.models import chunked_loss, packed_attention


@given(seed=st.integers(0, 1000), chunk=st.sampled_from([7, 1024]), rate=st.sampled_from([0, 0.5]))
def test_losses_and_gradients_are_the_cores(model, tokenizer, seed, chunk, rate):
    batch = DialoFlowCollator(tokenizer, swap_rate=rate)(as_rows(random_dialogues(3, seed)))
    fast, core = copy.deepcopy(model), as_core(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked_loss, "CHUNK_TOKENS", chunk)
        found, expected = fast(**batch, skip_logits=True), core(**batch, skip_logits=True)
    assert_close(dict(found), dict(expected), **CLOSE)
    assert_close(gradients(fast, found.loss), gradients(core, expected.loss), atol=1e-4, rtol=1e-3)


def test_no_work_goes_into_padding_unread_states_or_logits(model, tokenizer):
    model, batch, rows = copy.deepcopy(model), batch_of(tokenizer), {}
    layers = {"first": model.transformer.h[0].mlp, "last": model.transformer.h[1].mlp, "flow": model.flow.h[0].mlp}
    for name, layer in (layers | {"head": model.lm_head}).items():
        layer.register_forward_hook(lambda _, inputs, __, name=name: rows.update({name: inputs[0][..., 0].numel()}))
    tokens, utterances = batch["attention_mask"].sum(), model.count_targets(**batch)[1]
    model(**batch, skip_logits=True)
    assert rows == {
        "first": tokens + (batch["swap_turns"] >= 0).sum(),
        "last": tokens - utterances + 5,
        "flow": utterances,
    }
    model.read_flow(batch["input_ids"], batch["attention_mask"])
    assert rows == {"first": tokens, "last": utterances + len(batch["input_ids"]), "flow": utterances}


def test_only_the_fast_paths_build_on_the_plain_class():
    pattern = r"from modeling_dialoflow import .*DialoFlowForConversation"
    paths = (
        path for path in (ROOT / "dialoflow").rglob("*.py") if re.search(pattern, path.read_text(encoding="utf-8"))
    )
    assert {path.name for path in paths} == {"unpadded.py", "gpt2_start.py"}


def test_the_plan_for_the_varlen_kernel_gives_the_same_loss(model, tokenizer, monkeypatch):
    calls = []

    def kernel(queries, keys, values, query_offsets, key_offsets, max_q, max_k, *, scale, window_size):
        calls.append(window_size)
        outputs = []
        for q, k, v in zip(
            queries.split(query_offsets.diff().tolist()),
            *(part.split(key_offsets.diff().tolist()) for part in (keys, values)),
            strict=True,
        ):
            assert len(q) <= max_q and len(k) <= max_k
            mask = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
            outputs.append(packed_attention._attend(q, k, v, mask, dropout=0.0, scale=scale))
        return torch.cat(outputs)

    expected = model(**batch_of(tokenizer))
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", kernel)
    monkeypatch.setattr(packed_attention, "_has_varlen_kernel", lambda states: True)
    found = model(**batch_of(tokenizer))
    assert_close((found.loss, found.swap_margins), (expected.loss, expected.swap_margins), **CLOSE)
    assert calls == [(-1, 0)] * 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_bf16_on_a_gpu_is_close_to_the_cpu(model, tokenizer):
    batch = batch_of(tokenizer)
    with torch.autocast("cuda", torch.bfloat16):
        found = copy.deepcopy(model).cuda()(**{name: tensor.cuda() for name, tensor in batch.items()})
    assert_close(found.swap_margins.cpu(), model(**batch).swap_margins, atol=0.03, rtol=0)
