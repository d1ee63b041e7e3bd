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


@given(seed=st.integers(0, 1000), width=st.integers(20, 5000), count=st.integers(1, 20), banned=st.floats(0, 1))
def test_best_of_is_topk(seed, width, count, banned):
    torch.manual_seed(seed)
    scores = torch.randn(3, width).masked_fill(torch.rand(3, width) < banned, -torch.inf)
    scores[0, -1] = 9
    best, places = processors.best_of(scores, count)
    assert torch.equal(best, scores.topk(count).values) and torch.equal(best, scores.gather(1, places))
    assert all(len(set(row)) == count for row in places.tolist())


@pytest.mark.parametrize("allowed", [[5, 6], range(1, 400)])
def test_beams_are_those_of_the_stock_search(terse, tokenizer, allowed):
    settings = {"num_beams": 3, "max_new_tokens": 8, "prefix_allowed_tokens_fn": lambda *_: list(allowed)}
    settings |= prompts(tokenizer, DIALOGUES) | {"tokenizer": tokenizer, "allow_repeats": True}
    assert torch.equal(terse.generate(**settings), as_core(terse).generate(**settings))


def test_fp32_weights_are_copied_only_in_place_of_their_file(model, checkpoint, tokenizer):
    in_memory, from_file = copy.deepcopy(model), AutoModel.from_pretrained(checkpoint)
    assert_close(*(first_logits(each, prompts(tokenizer, DIALOGUES)) for each in (in_memory, from_file)))
    assert in_memory.lm_head not in kernels._copies
    assert (from_file.lm_head in kernels._copies) == (platform.system() == "Linux" and platform.machine() == "x86_64")


def test_repacked_bf16_weights_follow_a_change(model, tokenizer):
    model, batch = copy.deepcopy(model).bfloat16(), prompts(tokenizer, DIALOGUES)
    first_logits(model, batch)
    model.transformer.h[0].mlp.c_fc.weight.data[3, 5] += 9
    assert torch.equal(first_logits(model, batch), first_logits(copy.deepcopy(model), batch))


def test_repacked_weights_follow_every_change(checkpoint, tokenizer):
    model, batch = AutoModel.from_pretrained(checkpoint), prompts(tokenizer, DIALOGUES)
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


def test_repacked_weights_are_not_saved_and_make_room_for_training(checkpoint, tokenizer):
    model, batch = AutoModel.from_pretrained(checkpoint), prompts(tokenizer, DIALOGUES)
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
        (fast_generation, "best_of", {"num_beams": 2}),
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


@pytest.mark.parametrize("beams", [1, 2])
def test_a_ban_reaches_the_scores_and_leaves_the_logits(model, tokenizer, beams):
    options = {"min_new_tokens": 2, "max_new_tokens": 2, "num_beams": beams, "return_dict_in_generate": True}
    output = model.generate(**prompts(tokenizer, DIALOGUES), **options, output_logits=True, output_scores=True)
    assert torch.stack(output.logits)[..., tokenizer.eos_token_id].isfinite().all()
    assert torch.stack(output.scores)[..., tokenizer.eos_token_id].isneginf().all()


def test_repacking_transposes_every_weight_in_one_buffer(checkpoint, tokenizer, monkeypatch):
    model = AutoModel.from_pretrained(checkpoint)
    if platform.system() != "Linux" or not kernels._onednn_takes(model.lm_head.weight):
        pytest.skip("weights are repacked on x86 Linux")
    repack = mock.Mock(wraps=torch.ops.mkldnn._reorder_linear_weight)  # It keeps its arguments alive.
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", repack)
    first_logits(model, prompts(tokenizer, DIALOGUES))
    buffers = {call.args[0].data_ptr() for call in repack.call_args_list} - {model.lm_head.weight.data_ptr()}
    assert repack.call_count > 4 and len(buffers) == 1
