import copy
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CLOSE, ROOT, as_core, as_rows, batch_of, gradients, random_dialogues
from torch.testing import assert_close

from dialoflow import DialoFlowCollator
from dialoflow.models import chunked_loss, unpadded


@given(seed=st.integers(0, 1000), chunk=st.sampled_from([7, 1024]), rate=st.sampled_from([0, 0.5]))
def test_losses_and_gradients_are_the_cores(model, tokenizer, seed, chunk, rate):
    batch = DialoFlowCollator(tokenizer, swap_rate=rate)(as_rows(random_dialogues(3, seed)))
    fast, core = copy.deepcopy(model), as_core(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked_loss, "CHUNK_TOKENS", chunk)
        patch.setattr(unpadded, "KEPT_TOKENS", chunk)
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
    accept_either_class = {"candidates.py", "guide.py"}
    assert {path.name for path in paths} - accept_either_class == {"unpadded.py", "gpt2_start.py"}
