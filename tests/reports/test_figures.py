import json
import math

import pytest
from made_up_conversations import conversation, release, write_comparison
from made_up_results import result

from dialoflow.models.reading import Reading
from dialoflow.reports.answer import Answer
from dialoflow.reports.columns import columns_of, start_of
from dialoflow.reports.conversations import Conversation, with_transcript
from dialoflow.reports.figures import figures_of
from dialoflow.reports.reporter import by_side, by_system


def test_columns_become_short_texts():
    row = {"id": 1, "messages": [], "Intent": "x" * 300, "meta": {"tags": ["a", "b"], "paid": True, "id": 0}}
    row |= {"prompt": "y" * 300, "gap": math.nan, "none": None, "blank": " "}
    assert columns_of(row, ["intent"]) == {
        "intent": "x" * 300,
        "meta.tags": "a, b",
        "meta.paid": "true",
        "meta.id": "0",
        "prompt": "y" * 199 + "…",
    }


@pytest.mark.parametrize(
    ("text", "time"), [("1970-01-01T00:01", 60_000), ("1970-01-01T02:01+02:00", 60_000), ("soon", None), (None, None)]
)
def test_times(text, time):
    assert start_of({"started_at": text}) == time


@pytest.mark.parametrize(
    ("systems", "files", "names"),
    [
        ("ab", ["x.jsonl", "y.jsonl"], ["a", "b"]),
        ("aa", ["x.jsonl", "y.csv.gz"], ["x", "y"]),
        ("aa", ["main/x.jsonl", "branch/x.jsonl"], ["baseline", "candidate"]),
    ],
)
def test_the_sides_get_names_that_differ(systems, files, names):
    assert list(by_side([[Conversation(result(system=name))] for name in systems], files)) == names


@pytest.mark.parametrize(("paired", "partner"), [(False, None), (True, 60)])
def test_an_id_alone_makes_a_pair_only_when_told_to(paired, partner):
    new = [conversation("c0", "new", ["Another user", "Hello"]), *release("new")[1:]]
    entries = figures_of(write_comparison(release("old"), new, paired=paired))["conversations"]
    assert [entry["partner"] for entry in (entries[0], entries[1], entries[61])] == [partner, 61, 1]


def test_keys_differ_where_ids_do_not():
    log = [conversation(name, system, ["Hi", "Hello"]) for system, name in ["ab", "ab", ("a", "b~2"), ("a", "b/c")]]
    entries = figures_of(Answer(by_system([*log, conversation("c", "a/b", ["Hi", "Hello"])])))["conversations"]
    assert len({entry["key"] for entry in entries}) == 5


def test_many_systems_are_compared_with_the_best_alone():
    log = [conversation(0, f"s{number}", ["Hi", "Hello"], number / 20) for number in range(13)]
    pairs = figures_of(Answer(by_system(log)))["pairs"]
    assert [(pair["baseline"], pair["candidate"]) for pair in pairs] == [(12, other) for other in range(12)]


def test_a_group_counts_copies_once_and_keeps_those_without_a_value():
    copies = [conversation(n, "bot", ["Hi", "Hello"], 1.0, columns={"plan": "free"}) for n in range(9)]
    others = [conversation(9, "bot", ["Hi", "No"], 0.0, columns={"plan": "free"}), conversation(10, "bot", ["A", "B"])]
    (found,) = Answer(by_system(copies + others), by=["plan"]).breakdowns
    groups = [
        (group["value"], group["scores"][0]["dialogues"], group["scores"][0]["value"]) for group in found["groups"]
    ]
    assert groups == [("free", 10, 0.5), (None, 1, 0.5)]


def test_the_texts_are_those_that_the_protocol_scored():
    reading = Reading(["Hi", "there", "Hello"], [1], [0, 0, 0])
    transcript = json.loads(with_transcript(result(), {"messages": ["Hi there", "Hello"]}, (), reading).transcript)
    assert [turn["content"] for turn in transcript["messages"]] == reading.texts
