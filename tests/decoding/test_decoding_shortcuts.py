import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES, random_dialogues
from torch.testing import assert_close

import loops_dialoflow
import products_dialoflow


def prompts(tokenizer, dialogues):
    return tokenizer.apply_chat_template(dialogues, add_generation_prompt=True, padding=True, return_tensors="pt")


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
    assert model.lm_head not in products_dialoflow._copies


@pytest.mark.parametrize("options", [{"min_new_tokens": 4}, {"min_length": 45}, {"begin_suppress_tokens": [5, 9999]}])
@pytest.mark.parametrize("beams", [1, 2])
def test_bans_give_the_stock_scores(terse, tokenizer, monkeypatch, options, beams):
    def scores():
        settings = {"max_new_tokens": 8, "do_sample": False, "output_scores": True, "return_dict_in_generate": True}
        return terse.generate(**prompts(tokenizer, DIALOGUES), num_beams=beams, **settings, **options).scores

    lean = scores()
    monkeypatch.setattr(loops_dialoflow, "_lean_bans", lambda processors, _: processors)
    assert_close(lean, scores())
