import copy
import logging
import pickle

import pytest
import reference
from support import DIALOGUES

from dialoflow import Chat, generate_replies

GREEDY = {"do_sample": False, "max_new_tokens": 8}


def test_a_long_history_loses_its_oldest_whole_turns(model, tokenizer):
    history = ["^" * 27] * 20 + ["Tea?"]
    last_that_fit = history[-4:]
    ids = reference.greedy(model, tokenizer.join(tokenizer.encode_texts(last_that_fit), prompt=True), 8)
    assert generate_replies(model, tokenizer, [history], **GREEDY) == [tokenizer.decode(ids).strip()]


def test_several_replies_a_history_stay_in_order(model, tokenizer):
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 5}
    alone = [reply for history in DIALOGUES for reply in generate_replies(model, tokenizer, [history], **options)]
    assert generate_replies(model, tokenizer, DIALOGUES, **options) == alone


def test_a_chat_of_100_turns(model, tokenizer):
    chat, given_prompts = Chat(copy.deepcopy(model), tokenizer, do_sample=False, max_new_tokens=4), []
    generate = chat.model.generate
    chat.model.generate = lambda ids, **options: given_prompts.append(ids[0].tolist()) or generate(ids, **options)
    for turn in range(100):
        reply = chat.reply(f"Tea {turn}?")
        prompt = given_prompts[-1]
        speakers = [token for token in prompt if token in (tokenizer.speaker1_token_id, tokenizer.speaker2_token_id)]
        assert speakers == ([tokenizer.speaker1_token_id, tokenizer.speaker2_token_id] * 99)[: len(speakers)]
        assert reply and reply == tokenizer.decode(reference.greedy(model, prompt, 4), skip_special_tokens=True).strip()
    assert len(chat.messages) == 200 and chat.left_out["old turns beyond the window"] > 150


@pytest.mark.parametrize("beams", [1, 2])
def test_a_reply_ends_at_a_stop_string(either, tokenizer, beams):
    ids = reference.greedy(either, tokenizer.apply_chat_template(["Tea?"], add_generation_prompt=True).input_ids, 8)
    stop = next(text for text in tokenizer.decode([[token] for token in ids]) if text.isascii() and text.strip())
    options = GREEDY | {"num_beams": beams, "length_penalty": 0.0}
    whole = generate_replies(either, tokenizer, [["Tea?"]], **options)[0]
    found = generate_replies(either, tokenizer, [["Tea?"], DIALOGUES[0]], stop_strings=[stop], **options)[0]
    assert found.endswith(stop.strip()) and len(found) < len(whole)
    assert Chat(either, tokenizer, stop_strings=stop, **options).reply("Tea?") == found
    assert whole.cut and not found.cut


@pytest.mark.parametrize("beams", [1, 2])
def test_a_reply_is_cut_only_if_it_did_not_end(model, tokenizer, beams):
    def end_the_first_rows(ids, scores):
        scores[:beams, tokenizer.eos_token_id] += 99 * (ids[0, -1] != tokenizer.speaker2_token_id)
        return scores

    options = {"num_beams": beams, "logits_processor": [end_the_first_rows]}
    for limit in (2, 4):
        replies = generate_replies(
            model, tokenizer, [["Tea?"], ["Tea?"]], **GREEDY | options | {"max_new_tokens": limit}
        )
        assert [reply.cut for reply in pickle.loads(pickle.dumps(replies))] == [False, True]
    assert (
        Chat(model, tokenizer, **GREEDY).reply("Tea?").cut and not Chat(model, tokenizer, **options).reply("Tea?").cut
    )


def test_a_huge_message_gets_the_reply_to_its_end_and_is_counted(model, tokenizer, caplog):
    huge, long = ("Tea? " * count + "Milk?" for count in (10**6, 200))
    with caplog.at_level(logging.INFO, "dialoflow"):
        first, second = generate_replies(model, tokenizer, [[huge], [long]], **GREEDY)
    chat = Chat(model, tokenizer, **GREEDY)
    assert first == second == chat.reply(huge) and "middle of huge turns" in caplog.text
    assert chat.left_out["characters in the middle of huge turns"] > 4_990_000
