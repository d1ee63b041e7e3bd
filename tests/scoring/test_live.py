import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES

from dialoflow import FlowScorer

TEXTS = st.sampled_from(["", " ", *(text for dialogue in DIALOGUES[:4] for text in dialogue if len(text) < 14)])
MESSAGES = st.lists(st.tuples(st.sampled_from(["user", "assistant"]), TEXTS), max_size=70)


def assert_live_equals_whole(scorer, messages):
    live = scorer.live()
    for role, text in messages:
        latest = live.add(role, text)
        assert latest == (live.turns[-1] if live.turns else None)
    (whole,) = scorer.score([[{"role": role, "content": text} for role, text in messages]])
    assert [turn | {"quality": pytest.approx(turn["quality"], abs=1e-3)} for turn in live.turns] == whole["turns"]
    assert live.quality == pytest.approx(whole["quality"], abs=1e-3)


@given(messages=MESSAGES)
def test_a_live_conversation_gets_the_results_of_the_finished_one(model, tokenizer, messages):
    alternating = [(("user", "assistant")[turn % 2], text) for turn, text in enumerate(DIALOGUES[2] * 4)]
    assert_live_equals_whole(
        FlowScorer(model, tokenizer, dtype="float32"), messages[:12] + alternating + messages[12:20]
    )


def test_a_live_message_is_read_as_a_logged_one(model, tokenizer):
    messages = [
        ("user", "Tea?"),
        ("assistant", "<think>Hm.</think>"),
        ("user", "Well?"),
        ("assistant", "<think>Hm.</think>Yes."),
    ]
    assert_live_equals_whole(FlowScorer(model, tokenizer, dtype="float32"), messages)


def test_a_late_turn_costs_what_an_early_one_does(model, tokenizer):
    live, tokens = FlowScorer(model, tokenizer, dtype="float32").live(), []
    with model.transformer.wte.register_forward_hook(lambda _, inputs, __: tokens.append(inputs[0].numel())):
        for turn in range(200):
            live.add(("user", "assistant")[turn % 2], "^^^^^")
    assert sorted(tokens)[len(tokens) * 4 // 5] == 8 and max(tokens) <= 40
    with pytest.raises(ValueError, match="'bot'"):
        live.add("bot", "Hello")
