import copy

import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES, as_core, as_messages, prompts, random_dialogues
from torch.testing import assert_close
from transformers import (
    DynamicCache,
    GenerationConfig,
    LogitsProcessorList,
    StaticCache,
    TextIteratorStreamer,
    pipeline,
)

from dialoflow import generate_replies

GREEDY = {"do_sample": False, "max_new_tokens": 8}


@pytest.mark.parametrize(
    "options",
    [{}, {"use_cache": False}, {"prefill_chunk_size": 4}, {"cache_implementation": "static"}, {"batch_size": 1}],
)
def test_each_reply_of_a_batch_is_what_the_equations_give_alone(either, tokenizer, options):
    histories = [*DIALOGUES, []]
    assert generate_replies(either, tokenizer, histories, **GREEDY, **options) == [
        reference.reply(either, tokenizer, h) for h in histories
    ]


def test_prompt_lookup_changes_no_reply(model, tokenizer):
    found = generate_replies(model, tokenizer, DIALOGUES, batch_size=1, prompt_lookup_num_tokens=4, **GREEDY)
    assert found == [reference.reply(model, tokenizer, history) for history in DIALOGUES]


@given(seed=st.integers(0, 1000), beams=st.integers(1, 4), sample=st.booleans())
def test_the_shared_cache_the_stock_cache_and_no_cache_agree(model, tokenizer, seed, beams, sample):
    batch = prompts(tokenizer, random_dialogues(3, seed))
    options = {"num_beams": beams, "do_sample": sample, "num_return_sequences": 2 if sample and beams == 1 else beams}
    results = []
    for extra in ({}, {"use_cache": False}, {"return_dict_in_generate": True}):
        torch.manual_seed(seed)
        output = model.generate(**batch, max_new_tokens=6, repetition_penalty=1.2, **options, **extra)
        results.append(getattr(output, "sequences", output).tolist())
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("options", [{"num_beams": 3}, {"use_cache": False}, {"prefill_chunk_size": 3}])
def test_the_influence_is_computed_once(either, tokenizer, options):
    calls = []
    with (
        either.flow.register_forward_hook(lambda *_: calls.append("flow")),
        either.influence_head.register_forward_hook(lambda *_: calls.append("head")),
    ):
        either.generate(**prompts(tokenizer, DIALOGUES), **GREEDY | options)
    assert calls == ["flow", "head"]


@given(seed=st.integers(0, 1000), beams=st.integers(1, 3))
def test_the_stock_loop_of_the_core_gives_the_same_replies(model, tokenizer, seed, beams):
    batch = prompts(tokenizer, random_dialogues(3, seed)) | GREEDY | {"num_beams": beams, "min_new_tokens": 2}
    assert as_core(model).generate(**batch).tolist() == model.generate(**batch).tolist()


def test_a_cache_kept_across_turns(model, tokenizer):
    cache, ids = DynamicCache(), prompts(tokenizer, DIALOGUES[0][:1]).input_ids
    for text in ("Tea?", "Milk?", "Sugar?"):
        expected = ids[0].tolist() + reference.greedy(model, ids[0].tolist(), 8)
        assert model.generate(ids, cache=cache, **GREEDY)[0].tolist() == expected
        closing = [tokenizer.eos_token_id, tokenizer.context_token_id]
        ids = torch.tensor([expected + closing + tokenizer.join(tokenizer.encode_texts([text]), prompt=True)])


def test_steering(either, tokenizer):
    history, other = DIALOGUES[0], DIALOGUES[2]
    own, borrowed = either.predict_influence(**prompts(tokenizer, [history, other]))
    replies = [
        generate_replies(either, tokenizer, [history], **GREEDY, **options)[0]
        for options in (
            {},
            {"influence": own},
            {"influence": borrowed},
            {"influence_scale": 0},
            {"influence_scale": -2},
        )
    ]
    assert replies == [
        reference.reply(either, tokenizer, history, vector) for vector in (None, own, borrowed, 0 * own, -2 * own)
    ]
    assert len(set(replies)) > 2


def test_streamers_and_logits_processors(model, tokenizer):
    streamer, seen = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True), []

    def watch(ids, scores):
        seen.append(scores.clone())
        return scores

    batch = prompts(tokenizer, DIALOGUES[0])
    model.generate(**batch, streamer=streamer, logits_processor=LogitsProcessorList([watch]), **GREEDY)
    assert "".join(streamer).strip() == reference.reply(model, tokenizer, DIALOGUES[0])
    allowed = seen[0][0].isfinite()
    assert_close(seen[0][0, allowed], model(**batch).logits[0, -1, allowed], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 2}, {"use_cache": False}, {"generation_config": GenerationConfig(max_new_tokens=5)}]
)
def test_a_reply_is_never_blank_and_holds_no_control_token(model, tokenizer, options):
    eager = copy.deepcopy(model)
    with torch.no_grad():
        eager.influence_head.bias[
            [*model.config.control_token_ids, tokenizer.eos_token_id, *tokenizer.encode_texts([" "])[0]]
        ] += 50
    batch = prompts(tokenizer, DIALOGUES)
    replies = eager.generate(**batch, **options)[:, batch.input_ids.shape[1] :]
    assert not set(replies.flatten().tolist()) & set(model.config.control_token_ids)
    assert all(text.strip() for text in tokenizer.decode(replies, skip_special_tokens=True))


def test_modes_that_cannot_be_right_are_refused(model, tokenizer):
    batch = prompts(tokenizer, DIALOGUES[:2])
    for options, cause in (
        ({"cache_implementation": "paged"}, "paged"),
        ({"assistant_model": model}, "draft"),
        ({"cache": StaticCache(model.config, 99)}, "DynamicCache"),
        ({"inputs_embeds": torch.zeros(1, 2, 32)}, "token ids"),
        ({"influence": torch.zeros(3, 32)}, "influence"),
        ({"attention_mask": batch.attention_mask.flip(1)}, "on the left"),
        ({"attention_mask": None}, "padded"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.generate(**dict(batch) | options)
    with pytest.raises(ValueError, match="plain text"):
        model.generate(**tokenizer("Hello", return_tensors="pt"))
    with pytest.raises(ValueError, match="next speaker"):
        model.generate(**tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt"))
    with pytest.raises(ValueError, match="Continuous batching"):
        model.generate_batch(inputs=batch.input_ids.tolist())


def test_a_reply_stops_at_the_end_of_the_window(model, tokenizer):
    assert model.generate(**prompts(tokenizer, DIALOGUES[0]), min_new_tokens=500, max_new_tokens=500).shape[1] == 128


def test_the_pipeline_single_and_batched(model, tokenizer, checkpoint):
    chat = pipeline("text-generation", model=checkpoint, device="cpu")
    histories = [DIALOGUES[2], DIALOGUES[3], DIALOGUES[4]]
    found = chat([as_messages(history) for history in histories], batch_size=3, **GREEDY)
    assert [item[0]["generated_text"][-1]["content"].strip() for item in found] == [
        reference.reply(model, tokenizer, h) for h in histories
    ]
    assert chat(as_messages(["Hello"]))[0]["generated_text"][-1]["content"].strip()
