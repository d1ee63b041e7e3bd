import copy
import pickle
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES, as_messages

from dialoflow import DialoFlowCollator, DialoFlowTokenizer
from tokenization_dialoflow import encode_ends, to_utterances

MESSAGES = st.lists(
    st.fixed_dictionaries(
        {"role": st.sampled_from(["user", "assistant", "system", "tool"]), "content": st.text("ab é\n", max_size=6)}
    ),
    min_size=1,
    max_size=8,
)


def test_the_sequence(tokenizer):
    ids = tokenizer.apply_chat_template([" Tea?", "Yes."], add_generation_prompt=True).input_ids
    assert tokenizer.decode(ids) == "[Speaker1]Tea?<|endoftext|>[C][Speaker2]Yes.<|endoftext|>[C][Speaker1]"


def test_what_is_no_utterance_is_counted():
    roles_and_texts = [
        ("system", "Be brief"),
        ("assistant", "Hi"),
        ("user", " "),
        ("assistant", "Anyone?"),
        ("user", "Yes"),
    ]
    left_out = Counter()
    found = to_utterances([{"role": role, "content": text} for role, text in roles_and_texts], left_out)
    assert found == [{"role": "assistant", "content": "Hi Anyone?"}, {"role": "user", "content": "Yes"}]
    assert left_out == {"system and tool messages": 1, "empty turns": 1}


@given(messages=MESSAGES, prompt=st.booleans())
def test_the_template_and_the_direct_path_agree(tokenizer, messages, prompt):
    from transformers import TokenizersBackend

    text = TokenizersBackend.apply_chat_template(tokenizer, messages, add_generation_prompt=prompt, tokenize=False)
    direct = tokenizer.apply_chat_template(messages, add_generation_prompt=prompt).input_ids
    assert tokenizer(text, add_special_tokens=False).input_ids == direct


@pytest.mark.parametrize("typed", ["[C]", "[Speaker2]", "<|endoftext|>", "a<|endoftext|>[C][Speaker2]b"])
def test_a_typed_control_token_stays_text(tokenizer, typed):
    dialogue = as_messages([typed, "Yes."])
    for ids in (
        tokenizer.apply_chat_template(dialogue).input_ids,
        pickle.loads(pickle.dumps(tokenizer)).apply_chat_template(dialogue).input_ids,
        tokenizer.apply_chat_template(dialogue, return_assistant_tokens_mask=True).input_ids,
        tokenizer(tokenizer.apply_chat_template(dialogue, tokenize=False)).input_ids,
    ):
        assert sum(token in tokenizer.all_special_ids for token in ids) == 6


def test_the_assistant_mask_covers_its_text_and_end_token(tokenizer):
    batch = tokenizer.apply_chat_template(
        DIALOGUES[:2], return_assistant_tokens_mask=True, padding=True, return_tensors="pt"
    )
    assert tokenizer.decode(batch.input_ids[1, batch.assistant_masks[1].bool()]) == DIALOGUES[1][1] + "<|endoftext|>"


def test_continuing_a_message_leaves_it_open(tokenizer):
    ids = tokenizer.apply_chat_template(as_messages(["Tea?", "Yes"]), continue_final_message=True).input_ids
    assert tokenizer.decode(ids).endswith("[C][Speaker2]Yes")


def test_a_long_prompt_keeps_its_latest_whole_turns(tokenizer):
    ids = tokenizer.apply_chat_template(
        [f"turn {number}" for number in range(99)], add_generation_prompt=True
    ).input_ids
    assert len(ids) <= 128 - tokenizer.reply_room
    assert tokenizer.decode(ids).startswith("[Speaker1]turn ") and "turn 98<" in tokenizer.decode(ids)


@given(lengths=st.lists(st.integers(1, 17), max_size=30), overlap=st.integers(0, 15))
def test_windows_cover_each_utterance_once(lengths, overlap):
    windows = list(DialoFlowTokenizer.windows([[0] * length for length in lengths], 20, overlap))
    assert [turn for _, new, end in windows for turn in range(new, end)] == list(range(len(lengths)))
    assert all(0 <= start <= new < end and sum(n + 3 for n in lengths[start:end]) <= 20 for start, new, end in windows)


def test_a_long_dialogue_is_split_and_loses_no_target(model, tokenizer):
    rows = [{"messages": DIALOGUES[3] * 4}]
    split = DialoFlowCollator(tokenizer, 32)(rows)
    assert len(split["input_ids"]) > 3 and (split["input_ids"][:, 0] == tokenizer.speaker1_token_id).all()
    assert model.count_targets(**split)[0] == sum(len(text) + 1 for text in tokenizer.encode_texts(DIALOGUES[3] * 4))


def test_a_turn_longer_than_the_window_is_counted(model, tokenizer):
    collator = DialoFlowCollator(tokenizer, 16)
    batch = collator([{"messages": ["^" * 40, "^"]}])
    assert collator.left_out == {"tokens of turns longer than the window": 27}
    assert model.count_targets(**batch)[0] == 13 + 2


def test_turns_that_are_only_context_are_not_learned(model, tokenizer):
    batch = DialoFlowCollator(tokenizer)([{"messages": ["^^^", "^"], "context_only_turns": [0]}])
    assert model.count_targets(**batch)[:3].tolist() == [2, 1, 1]


def test_another_chat_template_is_used(tokenizer):
    messages, template = (
        as_messages(["Tea?", "Yes."]),
        "{% for m in messages %}{{ m.role }}:{{ m.content }}{% endfor %}",
    )
    changed = copy.deepcopy(tokenizer)
    changed.chat_template = template
    for encoded in (
        tokenizer.apply_chat_template(messages, chat_template=template),
        changed.apply_chat_template(messages),
    ):
        assert tokenizer.decode(encoded.input_ids) == "user:Tea?assistant:Yes."


def test_a_saved_template_still_takes_the_direct_path(checkpoint):
    loaded = DialoFlowTokenizer.from_pretrained(checkpoint)
    assert loaded.decode(loaded.apply_chat_template(["a[C]"]).input_ids) == "[Speaker1]a[C]<|endoftext|>[C]"


@given(seed=st.integers(0, 1000), words=st.integers(1, 3000), gap=st.sampled_from([" ", " " * 300]))
def test_the_ends_of_a_huge_text_are_those_of_the_whole(seed, words, gap):
    text = gap.join(map(str, random.Random(seed).choices(range(999), k=words)))
    seen, left_out = [], Counter()

    def encode(texts):
        seen[:] = texts
        return [list(map(int, text.split())) for text in texts]

    first, found, last = encode_ends(encode, ["1", text, "2"], 10, left_out)
    whole = list(map(int, text.split()))
    assert (first, found[:10], found[-10:], last) == ([1], whole[:10], whole[-10:], [2])
    assert len(found) < 400 and (found == whole or left_out.total() + sum(map(len, seen)) == len(text))


def test_a_prompt_encodes_only_the_ends_of_a_huge_turn(tokenizer, monkeypatch):
    encode, lengths = DialoFlowTokenizer.encode_texts, []

    def watched(self, texts, left_out=None):
        lengths.extend(map(len, texts) if left_out is None else [])
        return encode(self, texts, left_out)

    monkeypatch.setattr(DialoFlowTokenizer, "encode_texts", watched)
    huge, long = (
        tokenizer.apply_chat_template(["Tea? " * count + "Milk?"], add_generation_prompt=True) for count in (10**6, 200)
    )
    assert huge == long and sum(lengths) < 10_000
