import copy
import pickle
import platform
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES, as_core, prompts, random_dialogues
from torch.testing import assert_close
from transformers import AutoModel

from dialoflow.decoding import fast_generation, kernels, processors


def first_logits(model, batch):
    output = model.generate(**batch, max_new_tokens=1, return_dict_in_generate=True, output_logits=True)
    return output.logits[0][:, :400]


@pytest.fixture(scope="module")
def terse(model, tokenizer):
    """Its replies end after uneven numbers of tokens."""
    terse = copy.deepcopy(model)
    with torch.no_grad():
        logits = model(**tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt")).logits[0]
        terse.influence_head.bias[tokenizer.eos_token_id] += (
            logits.amax(1) - logits[:, tokenizer.eos_token_id]
        ).median()
    return terse


@given(seed=st.integers(0, 1000), beams=st.integers(1, 3), sample=st.booleans())
def test_dropping_finished_prompts_changes_no_reply(terse, tokenizer, seed, beams, sample):
    batch = prompts(tokenizer, random_dialogues(8, seed))
    options = {"num_beams": beams, "do_sample": sample, "num_return_sequences": 2 if sample or beams > 1 else 1}
    results = []
    for use_cache in (True, False):
        torch.manual_seed(seed)
        results.append(terse.generate(**batch, max_new_tokens=12, use_cache=use_cache, **options).tolist())
    assert results[0] == results[1]


@pytest.mark.parametrize("beams", [1, 2])
def test_finished_prompts_cost_no_work(terse, tokenizer, beams):
    rows = []
    with terse.lm_head.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0]))):
        terse.generate(**prompts(tokenizer, random_dialogues(16)), max_new_tokens=30, do_sample=False, num_beams=beams)
    assert rows[-1] < rows[1] == 16 * beams


@pytest.mark.parametrize("options", [{}, {"top_k": 5, "top_p": 1.0}, {"min_p": 0.3, "temperature": 1.5}])
def test_draws_from_the_top_k_have_the_stock_distribution(model, tokenizer, options):
    batch = prompts(tokenizer, DIALOGUES[1:2]) | {"max_new_tokens": 1} | options
    expected = model.generate(**batch, output_scores=True, return_dict_in_generate=True).scores[0][0].softmax(0)
    torch.manual_seed(0)
    drawn = torch.cat([model.generate(**batch, num_return_sequences=32)[:, -1] for _ in range(100)])
    shares = drawn.bincount(minlength=len(expected)) / len(drawn)
    assert not shares[expected == 0].any()
    assert_close(shares, expected, atol=0.03, rtol=0)


def test_repacked_weights_follow_every_change(model, tokenizer):
    model, batch = copy.deepcopy(model), prompts(tokenizer, DIALOGUES)
    layer = model.transformer.h[0].mlp.c_fc
    changes = [
        lambda: None,
        lambda: layer.weight.data[3, 5].add_(1),
        lambda: layer.weight.data.neg_(),
        lambda: layer.weight.data.copy_(layer.weight.flip(1)),
        lambda: model.lm_head.weight.data[7].zero_(),
        lambda: setattr(layer, "weight", torch.nn.Parameter(layer.weight.flip(0))),
        lambda: layer.bias.data.add_(1),
        lambda: model.resize_token_embeddings(450),
        model.double,
    ]
    for change in changes:
        change()
        assert_close(first_logits(model, batch), model(**batch).logits[:, -1, :400].float(), atol=1e-4, rtol=0)


def test_repacked_weights_are_not_saved_and_make_room_for_training(model, tokenizer):
    model, batch = copy.deepcopy(model), prompts(tokenizer, DIALOGUES)
    expected = first_logits(model, batch)
    assert_close(first_logits(pickle.loads(pickle.dumps(model)), batch), expected)
    model.train()
    assert model.lm_head not in kernels._copies


@pytest.mark.parametrize("options", [{"min_new_tokens": 4}, {"min_length": 45}, {"begin_suppress_tokens": [5, 9999]}])
@pytest.mark.parametrize("beams", [1, 2])
def test_bans_give_the_stock_scores(terse, tokenizer, options, beams):
    settings = {"max_new_tokens": 8, "do_sample": False, "output_scores": True, "return_dict_in_generate": True}
    settings |= prompts(tokenizer, DIALOGUES) | options | {"num_beams": beams}
    assert_close(terse.generate(**settings).scores, as_core(terse).generate(**settings).scores, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("owner", "name", "options"),
    [
        (processors.DrawFromTopK, "__call__", {}),
        (processors.BanAtLengths, "__call__", {}),
        (fast_generation.SharedPromptCache, "attend_step", {}),
        (fast_generation.SharedPromptCache, "reorder_cache", {"num_beams": 2}),
        (kernels, "_multiply", {}),
    ],
)
def test_each_shortcut_is_taken_by_default(checkpoint, tokenizer, owner, name, options):
    if owner is kernels and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("the repacked weights are for x86")
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as watched:
        AutoModel.from_pretrained(checkpoint).generate(**prompts(tokenizer, DIALOGUES), max_new_tokens=3, **options)
    assert watched.call_count >= 2


def test_no_stock_ban_is_left_to_copy_the_scores(model, tokenizer, monkeypatch):
    for rule in ("SuppressTokensAtBegin", "MinLength", "MinNewTokensLength"):
        monkeypatch.setattr(f"transformers.{rule}LogitsProcessor.__call__", None)
    batch = prompts(tokenizer, DIALOGUES)
    assert model.generate(**batch, min_new_tokens=3, max_new_tokens=3).shape[1] == batch.input_ids.shape[1] + 3
