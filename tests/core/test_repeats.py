import copy
import re
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DIALOGUES, as_messages, prompts
from transformers import GenerationConfig, GPT2LMHeadModel, pipeline

from benchmarks.repeats import faults
from dialoflow import Chat, generate_replies
from generation_dialoflow import Lexicon, RepetitionGuard

WORDS = re.findall(r"\w+", "i sorry to hear that say you what new york city is big love the ok no")
TOKENS = [
    "",
    ".",
    " .",
    "!",
    ",",
    "'m",
    "ing",
    *(form for w in WORDS for form in (w, f" {w}", w.title(), f" {w.title()}")),
]
LEXICON = Lexicon.from_texts([2 * text for text in TOKENS])


def encode(text):
    return [TOKENS.index(token) for token in re.findall(r"'m| ?\w+| ?\.|[!,]", text)]


def costs(turns, reply):
    prompt = torch.tensor([[token for turn in turns for token in (*turn, 0)]])
    ids = torch.cat([prompt, torch.tensor([reply], dtype=torch.long)], dim=1)
    return -RepetitionGuard(LEXICON, prompt, 0)(ids, torch.zeros(1, len(TOKENS)))[0]


def cost(turns, reply, token):
    return float(costs(map(encode, turns), encode(reply))[TOKENS.index(token)])


@pytest.mark.parametrize(
    ("turns", "reply", "token"),
    [
        (["I'm sorry to hear that .", "ok"], "I'm sorry to", " hear"),
        (["I'm sorry to hear that .", "ok"], "i'm Sorry, to", " Hear"),
        (["I'm sorry to hear that . You love the city", "ok"], "What is new! I'm sorry to", " hear"),
        (["I'm sorry to hear that .", "ok"], "I'm sorry to say that!", ""),
        (["ok"], "Ok!", ""),
        (["No. Ok. Sorry."], "No! Ok! Sorry!", ""),
        (["ok"], "...", ""),
        (["ok"], "I love the city, I love", " the"),
        (["ok"], "no, no, no,", " No"),
    ],
)
def test_copies_and_loops_are_banned(turns, reply, token):
    assert cost(turns, reply, token) >= RepetitionGuard.BAN


@pytest.mark.parametrize(
    ("turns", "reply", "token"),
    [
        (["New York City"], "New York", " City"),
        (["I love New York City"], "You love New York", " City"),
        (["I love the big city"], "What is new to you, the big", " city"),
        (["I love New York City"], "New York City is big.", ""),
        (["No.", "What is that"], "", "No"),
        (["No.", "What is that"], "No, I love you", ""),
        (["I'm sorry to hear that ."], "I'm sorry", ","),
    ],
)
def test_names_phrases_and_short_answers_are_free(turns, reply, token):
    assert cost(turns, reply, token) == 0


def plain_costs(turns, reply):
    """The rules, a turn and a token at a time."""
    number, guard, found = LEXICON.words.tolist(), RepetitionGuard, torch.zeros(len(TOKENS))

    def charge(token, amount):
        same = LEXICON.words == number[token] if number[token] else torch.arange(len(TOKENS)) == token
        found[same] = found[same].clamp(min=amount)

    def words(tokens):
        return [token for token in tokens if number[token]]

    def sentences(tokens):
        ends = [at + 1 for at, token in enumerate(tokens) if LEXICON.stops[token]]
        return [words(tokens[start:end]) for start, end in zip([0, *ends], [*ends, None], strict=True)]

    def shared(one, other):
        return (Counter(number[token] for token in one) & Counter(number[token] for token in other)).total()

    said, current, before = words(reply), sentences(reply)[-1], 0
    for sentence in (sentence for turn in turns for sentence in sentences(turn)):
        copied = shared(sentence, current) + 1
        for token in sentence:
            is_bound = LEXICON.pieces[token] or LEXICON.capitals[token] & (LEXICON.capitals | LEXICON.pieces)[before]
            goes_on = said and number[before] == number[said[-1]] and not is_bound
            if goes_on and copied > max(0.6 * len(sentence), 0.75 * (len(current) + 1)):
                charge(token, guard.COPY_COSTS[min(copied, 4)])
            before = token
    if any(2 * shared(words(turn), said) >= 0.75 * (len(words(turn)) + len(said)) for turn in [[], *turns]):
        charge(0, guard.BAN)
    if not said and len(last := [[], *filter(None, map(words, turns))][-1]) == 1:
        charge(last[0], guard.ECHO_COST)
    for at, token in enumerate(said[2:]):
        if [number[t] for t in said[at : at + 2]] == [number[t] for t in said[-2:]] and not LEXICON.pieces[token]:
            charge(token, guard.BAN)
    for first, second in zip(reply, reply[1:], strict=False):
        found[second] += guard.PAIR_COST * (first == reply[-1])
    return found


tokens = st.sampled_from(encode(" no No to you You York.,ing") + encode("no"))
histories = st.lists(st.lists(tokens, max_size=8), min_size=1, max_size=4)


@settings(max_examples=60)
@given(st.lists(histories, min_size=2, max_size=2), st.integers(0, 7), st.data())
def test_a_padded_batch_of_beams_follows_the_plain_rules(chats, length, data):
    begun = [data.draw(st.lists(tokens, max_size=2)) for _ in chats]
    rows = [[t for turn in turns for t in (*turn, 0)] + start for turns, start in zip(chats, begun, strict=True)]
    width = max(map(len, rows))
    batch = torch.tensor([encode(" no") * (width - len(row)) + row for row in rows])
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
    replies = [data.draw(st.lists(tokens, min_size=length, max_size=length)) for _ in range(4)]
    ids = torch.cat([batch.repeat_interleave(2, 0), torch.tensor(replies, dtype=torch.long)], dim=1)
    scores = torch.zeros(4, len(TOKENS))
    found = -RepetitionGuard(LEXICON, batch, 0, mask)(ids, scores)
    for row, reply in enumerate(replies):
        assert found[row].clamp(max=99).equal(plain_costs(chats[row // 2], begun[row // 2] + reply).clamp(max=99))
    assert not scores.any()


@pytest.fixture(scope="module")
def parrot(either, tokenizer):
    """A model with the default settings, which unguarded says " the" again and again."""
    parrot = copy.deepcopy(either)
    parrot.generation_config = tokenizer.reply_defaults()
    with torch.no_grad():
        parrot.influence_head.bias[tokenizer.encode_texts([" the"])[0]] += 20
    return parrot


@pytest.mark.parametrize("options", [{}, {"do_sample": False}, {"num_beams": 3}])
def test_replies_do_not_loop_unless_that_is_allowed(parrot, tokenizer, options):
    options, loop = options | {"max_new_tokens": 8}, "the the the the"
    assert not any(loop in reply for reply in generate_replies(parrot, tokenizer, DIALOGUES, **options))
    assert all(loop in reply for reply in generate_replies(parrot, tokenizer, DIALOGUES, allow_repeats=True, **options))
    config = GenerationConfig(allow_repeats=True, **options)
    assert loop in generate_replies(parrot, tokenizer, DIALOGUES[:1], generation_config=config)[0]


def test_a_chat_with_its_cache_says_what_a_batch_does_and_nothing_twice(parrot, tokenizer):
    terse, options = copy.deepcopy(parrot), {"do_sample": False, "max_new_tokens": 8}
    with torch.no_grad():
        terse.influence_head.bias[tokenizer.eos_token_id] += 40
    chat = Chat(terse, tokenizer, **options)
    replies = [chat.reply("the") for _ in range(4)]
    assert len({"the", *replies}) == 5
    assert generate_replies(terse, tokenizer, [chat.messages[:end] for end in (1, 3, 5, 7)], **options) == replies


def test_a_checkpoint_finds_its_own_tokenizer(parrot, tokenizer, tmp_path):
    parrot.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    chat = pipeline("text-generation", model=str(tmp_path), device="cpu")
    reply = chat(as_messages(["Hello"]), do_sample=False, max_new_tokens=8)[0]["generated_text"][-1]["content"]
    assert reply.strip() == generate_replies(parrot, tokenizer, [["Hello"]], do_sample=False, max_new_tokens=8)[0]
    [small], [capital] = tokenizer.encode_texts(["t", "T"])
    assert capital in Lexicon.of(chat.model).spellings[small]


def test_the_benchmarks_judge_sees_near_copies_and_not_shared_phrases():
    history = ["I live in New York City.", "I'm sorry to hear that .", "ok"]
    assert faults(history, "OK!") == (False, True, False)
    assert faults(history, "i'm so sorry to hear that!") == (False, False, True)
    assert faults(history, "Thank you. Thank you. Thank you.") == (True, False, False)
    assert not any(faults(history, "New York City is too loud for me."))


def test_without_any_tokenizer_tokens_are_compared(parrot, tokenizer):
    alone = copy.deepcopy(parrot)
    alone.config.name_or_path, alone._lexicon = "", (None, False)
    ids = alone.generate(**prompts(tokenizer, ["Hello"]), do_sample=False, max_new_tokens=4)
    assert len(set(ids[0, -4:].tolist())) > 1


def test_the_guard_alone_on_a_flat_gpt2(gpt2_folder, tokenizer):
    flat, end = GPT2LMHeadModel.from_pretrained(gpt2_folder), tokenizer.eos_token_id
    [the] = tokenizer.encode_texts([" the"])[0]
    prompt = torch.tensor([[the, end]])

    def echo(ids, scores):
        return scores.index_fill(1, ids[0, -2:-1], 99)

    assert flat.generate(prompt, max_new_tokens=2, logits_processor=[echo]).tolist() == [[the, end] * 2]
    guard = RepetitionGuard(Lexicon.of(flat), prompt, end)
    assert flat.generate(prompt, max_new_tokens=2, logits_processor=[echo, guard])[0, -1] != end
