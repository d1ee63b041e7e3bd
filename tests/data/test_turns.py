import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dialoflow.data.records import turns_of, utterances_of
from dialoflow.data.turns import to_turns

CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}
RESULT = {"role": "tool", "content": "18:00"}


def bot(content, **others):
    return {"role": "assistant", "content": content, **others}


def user(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize(
    ("between", "reply"),
    [
        ([bot(None)], ""),
        ([bot(" \n\u200b")], ""),
        ([bot([])], ""),
        ([bot([{"type": "reasoning", "text": "Hm."}])], ""),
        ([bot("<think>Hm, I ran out of")], ""),
        ([CALL, RESULT, bot("")], ""),
        ([CALL, RESULT], None),
        ([bot(""), CALL], None),
        ([bot(""), RESULT], None),
        ([bot([{"type": "tool_use", "id": "1"}]), user([{"type": "tool_result", "content": "18:00"}])], None),
        ([bot([{"type": "image_url"}]), bot("")], None),
        ([bot(""), bot("Yes.")], "Yes."),
        ([bot(None, refusal="No.")], "No."),
        ([bot([{"type": "refusal", "refusal": "No."}])], "No."),
        ([bot("Hm.\n</think>\n\nYes.")], "Yes."),
        ([bot("Write <think>so</think>.")], "Write <think>so</think>."),
        ([bot("  Yes. "), bot("\nGo.")], "Yes. Go."),
        ([bot("\n    return 1\n")], "    return 1"),
        ([bot("  a: 1\n  b: 2")], "  a: 1\n  b: 2"),
        ([bot("So:"), bot("```\nx\n```"), bot("Done.")], "So:\n```\nx\n```\nDone."),
    ],
)
def test_what_stands_between_two_user_messages(between, reply):
    expected = [user("a b")] if reply is None else [user("a"), bot(reply), user("b")]
    assert to_turns([user("a"), *between, user("b")]) == expected


PIECES = st.sampled_from(["a", " ", "\t", "\n", "```", "<think>", "</think>", "\n</think>\n", "\u200b"])
TEXTS = st.lists(PIECES, max_size=6).map("".join)


@settings(max_examples=400)
@given(st.lists(TEXTS.map(user) | TEXTS.map(bot) | st.sampled_from([CALL, RESULT]), max_size=6))
def test_turns_alternate_and_a_second_pass_changes_nothing(messages):
    turns, left_out = to_turns(messages), Counter()
    assert to_turns(turns, left_out) == turns and not left_out
    assert all(one["role"] != other["role"] for one, other in zip(turns, turns[1:], strict=False))


def test_only_utterances_lack_the_empty_replies():
    left_out = Counter()
    assert turns_of([{"messages": ["a", "", "b"]}], left_out) == [[user("a"), bot(""), user("b")]] and not left_out
    assert utterances_of([["a", "", "b"]], left_out) == [[user("a b")]] and left_out == {"empty turns": 1}


def test_reading_imports_no_large_library(write):
    code = (
        "import sys; from dialoflow.data import loading, ratings; "
        "list(loading.read_dialogues(sys.argv[1], loading.ReadOptions())); "
        "print({'torch', 'transformers', 'datasets', 'pyarrow', 'numpy'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, write("a.jsonl", [["a", "b"]])]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"
