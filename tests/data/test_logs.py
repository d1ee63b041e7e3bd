"""Small model-written logs in the shapes that teams export, and `inspect` on them."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading_support import chat, rows_of, said

from dialoflow import load_dialogues
from dialoflow.data.conversations.messages import plain_messages, read_items
from dialoflow.data.options import DialogueError, ReadOptions

LOGS = Path(__file__).with_name("logs")
EXPECTED = json.loads((LOGS / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_each_log_gives_its_dialogues_and_says_who_the_bot_is(name):
    data = load_dialogues(LOGS / name)
    assert list(data["messages"]) == EXPECTED[name]["dialogues"] and "roles_assumed" not in data.column_names


@pytest.mark.parametrize("name", EXPECTED)
def test_rows_that_are_saved_read_the_same_again(name, write):
    assert said(write("saved.jsonl", rows_of(LOGS / name))) == said(LOGS / name)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("us_dates_newest_first.csv", "2024-03-14T09:00:00"),
        ("eu_dates_newest_first.csv", "2024-03-14T09:00:00"),
        ("sent_at_newest_first.csv", "2024-03-14T09:00:00+00:00"),
        ("timestamped_transcript.txt", "2024-03-14T09:00:00"),
        ("langfuse_traces.jsonl", "2024-03-14T09:01:00"),
        ("opentelemetry.jsonl", "2024-03-14T09:00:01+00:00"),
        ("time_is_a_duration.csv", None),
        ("rasa_tracker.json", None),
    ],
)
def test_when_a_conversation_started(name, start):
    assert rows_of(LOGS / name)[0].get("started_at") == start


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@settings(max_examples=200)
@given(st.sampled_from([name for name in EXPECTED if ".json" in name]), st.randoms(use_true_random=True))
def test_a_damaged_export_is_read_or_refused_and_never_crashes(tmp_path_factory, name, generator):
    text = (LOGS / name).read_text("utf-8")
    records = [json.loads(part) for part in (text.splitlines() if name.endswith("l") else [text])]
    holder, key = generator.choice(list(_places(records)))
    holder[key] = generator.choice([None, "", "x", 1, True, [], {}, [1], [[]], [None], {"a": 1}, [{"a": []}]])
    path = tmp_path_factory.getbasetemp() / name
    path.write_text("\n".join(map(json.dumps, records)), "utf-8")
    try:
        rows = rows_of(path)
    except DialogueError as error:
        assert name in str(error)
    else:
        assert all(isinstance(turn["content"], str) for row in rows for turn in row["messages"])


@given(st.lists(st.fixed_dictionaries({"role": st.sampled_from(["user", "AI", "tool"]), "content": st.text()})))
def test_the_quick_way_reads_messages_as_the_general_one_does(messages):
    general = [message for (message,) in read_items(messages, ReadOptions())]
    assert plain_messages(messages, ReadOptions()) == general


def test_a_reviewers_marks_are_read_as_they_are(write):
    marks = [
        {"id": "c1", "system": "new", "messages": chat(text), "rating": rating}
        for text, rating in (("a|>b", 1), ("a|>b|c|>", 0))
    ]
    assert rows_of(write("marks.jsonl", marks)) == [{**mark, "source": "marks"} for mark in marks]


def test_inspect_shows_what_was_understood(command):
    assert command("inspect", LOGS / "tied_times_newest_first.csv").out.splitlines() == [
        "Format         a row a message",
        "Speakers       user is the user (2); bot is the bot (2)",
        "Order          by 'timestamp', newest first (1)",
        "Conversations  1",
        "Turns          4",
        "Replies        2, of which 0 empty",
        "Started        2024-03-14T09:00:00",
        "Columns        source",
        "Left out       nothing",
        "",
        "Conversation c1",
        "  user  Is the shop open?",
        "  bot   Yes, until six.",
        "  user  Thanks.",
        "  bot   You are welcome.",
    ]


def test_inspect_counts_warns_and_keeps_escape_codes_as_text(command, write, monkeypatch):
    path = write("a.txt", "System: Hi\nAnn: a\x07\nBo:\n\nAnn: c\nBo: d\n")
    found = json.loads(command("inspect", path, "--json").out)
    assert (found["conversations"], found["empty_replies"], found["needs_bot_role"]) == (2, 1, 2)
    assert found["left_out"] == {"system and tool messages": 1} and found["first"]["messages"] == chat("a\x07|>")
    monkeypatch.setattr("dialoflow_cli.inspect._QUICK_LOOK", 1)
    shown = command("inspect", path).out
    assert all(part in shown for part in ("Bo is the bot?", "--bot-role", r"a\x07", "(empty reply)", "1 so far"))
    assert "Conversations  2\n" in command("inspect", path, "--all").out
