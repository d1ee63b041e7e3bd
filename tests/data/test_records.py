import json
from types import SimpleNamespace

import datasets
import pytest
from datasets.packaged_modules.cache.cache import Cache
from reading_support import chat, rows_of, said

from dialoflow import load_dialogues
from dialoflow.data.options import DialogueError


def node(name, parent, text, **others):
    return {"id": name, "parent_id": parent, **chat(text)[0], **others}


def serialised(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", kind], "kwargs": fields}


TREE = [node("1", None, "a"), node("2", "1", ">x"), node("3", "1", ">b"), node("4", "3", "c")]
RECORDS = [
    ({"messages": chat("a"), "response": ""}, ["a|>"]),
    ({"messages": chat("a"), "response": None}, ["a|>"]),
    ({"messages": chat("a"), "response": " ", "rating": 1}, ["a|>"]),
    ({"messages": chat("a|>b"), "response": "b"}, ["a|>b"]),
    ({"messages": chat("a"), "response": '{"total": 3}'}, ['a|>{"total": 3}']),
    ({"messages": chat("a"), "answer": "the key"}, ["a"]),
    ({"context": ["a"], "response": ""}, ["a|>"]),
    ({"context": "User: a", "response": "b"}, ["a|>b"]),
    ({"context": "User: a\nSystem: b\nUser: c", "response": ""}, ["a|>b|c|>"]),
    ({"history": [["a", "b"], ["c", None]]}, ["a|>b|c|>"]),
    ({"history": [["a", "b"]], "query": "c", "response": "d"}, ["a|>b|c|>d"]),
    ({"chat_history": chat("a|>b"), "question": "c", "answer": "d"}, ["a|>b|c|>d"]),
    ({"instruction": "a", "input": "b", "output": "c"}, ["a b|>c"]),
    ({"turns": [{"input": "a", "actual_output": "", "expected_output": "x"}, {"input": "b"}]}, ["a|>|b"]),
    ({"turns": [{"input": "a", "actual_output": "", "tools_called": [{"name": "f"}]}]}, ["a"]),
    ({"messages": [*chat("a"), {"role": "assistant", "content": "x", "channel": "analysis"}, *chat(">b")]}, ["a|>b"]),
    ({"messages": chat("a"), "type": "message", "role": "assistant", "content": [{"text": "b"}]}, ["a|>b"]),
    ({"turns": [{"user": "a", "system": "b"}]}, ["a|>b"]),
    ({"messages": [["human", "a"], ["ai", "b"]]}, ["a|>b"]),
    ({"messages": [{"by": "bot", "text": "a"}, {"by": "user", "text": "b"}]}, [">a|b"]),
    ({"messages": [{"isUser": False, "text": "a"}]}, [">a"]),
    ({"messages": [{"author": {"type": "bot", "id": 4}, "body": "a"}]}, [">a"]),
    ({"messages": [{"to": "bot", "from": "user", "text": "a"}, {"to": "user", "from": "bot", "text": "b"}]}, ["a|>b"]),
    (
        {
            "contents": [
                {"role": "user", "parts": [{"text": "a"}]},
                {"role": "model", "parts": [{"text": "x", "thought": True}, {"text": "b"}]},
            ]
        },
        ["a|>b"],
    ),
    ({"messages": [*chat("a"), {"role": "assistant", "audio": {"transcript": "b"}}]}, ["a|>b"]),
    ({"messages": [*chat("a"), {"role": "assistant"}]}, ["a|>"]),
    ({"messages": [*chat("a"), {"role": "assistant", "function_call": {"name": "f"}}]}, ["a"]),
    (
        {
            "conversations": [
                {"from": "human", "value": "a"},
                {"from": "gpt", "value": ""},
                {"from": "function_call", "value": "f"},
            ]
        },
        ["a"],
    ),
    ({"messages": [{**turn, "created_at": 1710406800 - n} for n, turn in enumerate(chat(">b|a"))]}, ["a|>b"]),
    (
        {
            "messages": [
                {"type": "human", "data": {"content": "a"}},
                {"type": "ai", "data": {"content": "", "tool_calls": [{"id": "1"}]}},
            ]
        },
        ["a"],
    ),
    (
        {
            "messages": [
                {"type": "human", "content": "a"},
                {"type": "AIMessageChunk", "content": "", "additional_kwargs": {"refusal": "b"}},
            ]
        },
        ["a|>b"],
    ),
    (
        {"messages": [serialised("HumanMessage", content="a"), serialised("AIMessage", content="", tool_calls=[])]},
        ["a|>"],
    ),
    ({"messages": TREE, "current_node": "4"}, ["a|>b|c"]),
    ({"messages": TREE}, ["a|>x", "a|>b|c"]),
    ({"messages": [*TREE[:2], node("3", "1", ">b", selected=True)]}, ["a|>b"]),
    (
        {"messages": [node("1", None, "a"), node("2", "1", ">b"), node("3", None, "c"), node("4", "3", ">d")]},
        ["a|>b|c|>d"],
    ),
    ({"chat": {"history": {"currentId": "2", "messages": {item["id"]: item for item in TREE}}}}, ["a|>x"]),
    (
        {
            "prompt": {
                "role": "prompter",
                "text": "a",
                "replies": [{"role": "assistant", "text": text} for text in "bc"],
            }
        },
        ["a|>b", "a|>c"],
    ),
    ({"uuid": "u", "chat_messages": [{"sender": "human", "text": "a", "content": []}]}, ["a"]),
]


@pytest.mark.parametrize(("record", "expected"), RECORDS)
@pytest.mark.parametrize("form", ["line", "document", "list", "wrapped"])
def test_records(write, record, expected, form):
    document = {"list": [record], "wrapped": {"data": [record], "meta": {"page": 1}}}.get(form, record)
    path = write("a.jsonl", [record]) if form == "line" else write("a.json", json.dumps(document, indent=1))
    assert said(path) == expected
    assert said(write("again.jsonl", rows_of(path))) == expected


def test_rows_that_name_their_parents_need_no_conversation_id(write):
    rows = [*TREE[::-1], node("5", None, "e"), node("6", "5", ">f")]
    path = write("a.jsonl", rows)
    assert [row["id"] for row in rows_of(path)] == ["1", "1/2", "5"]
    assert said(path) == ["a|>b|c", "a|>x", "e|>f"]


def test_langchains_table_of_messages(write):
    cells = [
        json.dumps({"type": kind, "data": {"content": text, "type": kind, "id": None}})
        for kind, text in (("human", "a"), ("ai", "b"))
    ]
    assert said(write("a.jsonl", [{"id": n, "session_id": "s", "message": cell} for n, cell in enumerate(cells)])) == [
        "a|>b"
    ]


def test_a_key_that_may_name_the_speakers_is_asked_about(write):
    path = write(
        "a.jsonl", [{"messages": [{"side": side, "text": text} for side, text in zip("RLL", "abc", strict=True)]}]
    )
    with pytest.raises(DialogueError, match="--speaker-column side and --bot-role"):
        said(path)
    assert said(path, speaker_column="side", bot_role="R") == [">a|b c"]
    assert said(path, speaker_column="none") == ["a|>b|c"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": [node("1", "2", "a"), node("2", "1", ">b")]}, "its own ancestor"),
        ({"messages": TREE, "current_node": "9"}, "not among its messages"),
        ({"messages": [TREE[0], *(node(f"n{n}", "1", ">b") for n in range(1001))]}, "over the limit of 1,000"),
        ({"messages": ["a"], "x": json.loads("[" * 100 + "]" * 100)}, "100 levels of nesting"),
        ({"messages": chat("a"), "response": {"a": 1, "b": 2}}, "--reply-column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_records_that_are_refused(write, record, message):
    with pytest.raises(DialogueError, match=f"a.jsonl, line 1: .*{message}"):
        said(write("a.jsonl", [record]))


@pytest.mark.parametrize("streaming", [False, True])
def test_a_file_that_changed_is_read_anew(write, streaming):
    for text in ("a|>b", "a|>"):
        data = load_dialogues(write("a.jsonl", [{"messages": chat(text)}]), streaming).map(lambda row: row)
        assert [row["messages"] for row in data] == [chat(text)]


def test_a_hub_data_set_has_a_subset_and_a_revision_and_no_stale_copy(monkeypatch):
    builders = {
        ("org/chats", "en", "v2"): SimpleNamespace(as_streaming_dataset=lambda _: [{"messages": chat("a|>b")}]),
        ("org/chats", None, None): object.__new__(Cache),  # What datasets gives when the Hub cannot be reached.
    }
    monkeypatch.setattr(datasets, "load_dataset_builder", lambda path, name, revision: builders[path, name, revision])
    assert said("org/chats", dataset_config_name="en", dataset_revision="v2") == ["a|>b"]
    with pytest.raises(DialogueError, match="org/chats: .*may be out of date"):
        said("org/chats")


def test_a_commands_output_in_a_folder_is_not_read_back(write, tmp_path):
    write("logs/a.jsonl", [["a", "b"]]), write("logs/scores.jsonl", [{"digest": "0" * 12, "id": "a:0"}])
    assert said(tmp_path / "logs") == ["a|>b"]


def test_a_document_that_is_one_list_of_messages(write):
    saved = [{"type": kind, "data": {"content": text, "id": None}} for kind, text in (("human", "a"), ("ai", "b"))]
    assert said(write("a.json", json.dumps(saved))) == ["a|>b"]
    page = write("a.json", json.dumps({"object": "list", "data": chat(">b|a"), "has_more": False}))
    with pytest.raises(DialogueError, match="--row-order"):
        said(page)
    assert said(page, row_order="newest-first") == ["a|>b"]
