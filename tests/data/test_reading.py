import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from compression import zstd
from types import SimpleNamespace

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import as_messages, as_rows

from dialoflow import load_dialogues
from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import DialogueError, ReadOptions
from dialoflow.data.ratings import system_of
from dialoflow.data.spacing import undo_spacing

TWO = [["Tea, or not?", "Yes."], ["Hello", "Hi", "Bye"]]
FLAT = [
    (f"c{n}", ("user", "bot")[turn % 2], text) for n, dialogue in enumerate(TWO) for turn, text in enumerate(dialogue)
]
TRANSCRIPT = "User: Tea, or not?\nSystem: Yes.\n\nUser: Hello\nSystem: Hi\nUser: Bye\n"
JSON_LINES = "".join(json.dumps(row) + "\n" for row in as_rows(TWO)).encode()


def table(rows, header=("conversation_id", "speaker", "text"), separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in members.items():
            archive.writestr(f"train/{name}.txt", text)
    return data.getvalue()


def read(path, **options):
    return [row["messages"] for row in read_dialogues(path, ReadOptions(**options))]


FORMS = {
    "strings.jsonl": TWO,
    "lines.json": as_rows(TWO),
    "pretty.json": json.dumps(as_rows(TWO), indent=2),
    "lists.json": json.dumps(TWO),
    "wrapped.json": json.dumps({"version": 1, "data": as_rows(TWO)}),
    "keyed.json": json.dumps(
        {
            f"t{n}": {"content": [{"agent": f"agent_{k % 2}", "message": t} for k, t in enumerate(d)]}
            for n, d in enumerate(TWO)
        }
    ),
    "response.json": json.dumps([{"dialogue": d[:-1], "response": d[-1]} for d in TWO]),
    "sharegpt.jsonl": [
        {"conversations": [{"from": ("human", "gpt")[k % 2], "value": t} for k, t in enumerate(d)]} for d in TWO
    ],
    "parts.jsonl": [
        {
            "Messages": [
                {"Role": m["role"].upper(), "Content": [{"type": "text", "text": m["content"]}]} for m in as_messages(d)
            ]
        }
        for d in TWO
    ],
    "messages.jsonl": [dict(zip(("session_id", "role", "content"), row, strict=True)) for row in FLAT],
    "messages.json": json.dumps([dict(zip(("session_id", "role", "content"), row, strict=True)) for row in FLAT]),
    "plain.csv": table(FLAT),
    "excel.CSV": "\ufeffExport of chats;;\r\n;;\r\n"
    + table(FLAT, ("Conversation ID", " Speaker", "TEXT"), ";")
    + ";;\r\n",
    "interleaved.tsv": table([FLAT[n] for n in (0, 2, 3, 1, 4)], separator="\t"),
    "ordered.csv": table([(*FLAT[n], n + 8) for n in (1, 0, 4, 3, 2)], ("id", "role", "message", "turn")),
    "whole.csv": table(enumerate(TRANSCRIPT.split("\n\n")), ("id", "transcript")),
    "transcript.txt": TRANSCRIPT,
    "titled.txt": "My chats\n\n" + TRANSCRIPT.replace("User", "USER").replace("\n", "\r\n"),
    "spaced.txt": TRANSCRIPT.replace("\n", "\n\n"),
    "ruled.txt": TRANSCRIPT.replace("\n\n", "\n-----\n"),
    "headed.txt": "Conversation 1\n" + TRANSCRIPT.replace("\n\n", "\n---\nConversation 2\n"),
    "underlined.txt": TRANSCRIPT.replace("\n\n", "\n\n## Chat #c2\n=====\n"),
    "instructed.txt": "\n\n".join(
        "System: Be kind.\n" + part for part in TRANSCRIPT.replace("System", "Bo").split("\n\n")
    ),
    "gap.csv": table([(*row, n or "") for n, row in enumerate(FLAT)], ("id", "role", "message", "turn")),
    "names.txt": TRANSCRIPT.replace("User", "Ann").replace("System", "Bo"),
    "eou.txt": "Tea , or not ? __eou__ Yes . __eou__\n\nHello __eou__ Hi __eou__ Bye __eou__\n",
    "daily.zip": zipped(
        dialogues_act_train="1 2\n",
        dialogues_train="Tea , or not ? __eou__ Yes . __eou__\nHello __eou__ Hi __eou__ Bye __eou__",
    ),
    "dialogpt.tsv": "Tea, or not?\tYes.\nHello EOS Hi\tBye\n",
    "weights.tsv": "0.0 Tea, or not?\t1.0 Yes.\n1.0 Hello EOS 0.0 Hi\t1.0 Bye\n",
    "a.jsonl.gz": gzip.compress(JSON_LINES),
    "a.jsonl.bz2": bz2.compress(JSON_LINES),
    "a.jsonl.xz": lzma.compress(JSON_LINES),
    "a.jsonl.zst": zstd.compress(JSON_LINES),
    "no_suffix": JSON_LINES,
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("streaming", [False, True])
def test_every_form_gives_the_same_dialogues(write, name, streaming):
    assert [row["messages"] for row in load_dialogues(write(name, FORMS[name]), streaming)] == [
        as_messages(d) for d in TWO
    ]


@pytest.mark.parametrize("document", [TWO[1], as_messages(TWO[1]), {"messages": as_messages(TWO[1])}])
def test_a_file_of_one_dialogue(write, document):
    assert read(write("one.json", json.dumps(document, indent=1))) == [as_messages(TWO[1])]


def test_parquet_folders_globs_and_hub_names(write, tmp_path, monkeypatch):
    data = datasets.Dataset.from_list(as_rows(TWO))
    write("logs/part10.jsonl", TWO[1:]), write("logs/notes.md", "no dialogue")
    data.select([0]).to_parquet(tmp_path / "logs/part2.parquet")
    builder = SimpleNamespace(as_streaming_dataset={"test": data}.__getitem__)
    monkeypatch.setattr(datasets, "load_dataset_builder", lambda *_, **__: builder)
    for source in (tmp_path / "logs", f"{tmp_path}/logs/part*", "org/chats"):
        assert read(source, split="test") == [as_messages(d) for d in TWO]
    with pytest.raises(DialogueError, match="no such file"):
        read("logs/missing.jsonl")


def test_ids_and_other_columns_are_kept(write):
    data = load_dialogues(
        write("a.jsonl", [{"id": 7, "messages": TWO[0], "votes": [1, "N/A"]}, {"messages": TWO[1], "bot": "x"}])
    )
    assert [(row["id"], row["votes"], row["bot"]) for row in data] == [("7", [1, "N/A"], None), ("a:1", None, "x")]


@given(
    st.lists(
        st.text(st.characters(exclude_categories=("Cs", "Cc")) | st.sampled_from(',;"\n'), min_size=1)
        .map(str.strip)
        .filter(bool),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_table(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("table") / "log.csv"
    path.write_text(
        table([("c", ("user", "bot")[n % 2], text) for n, text in enumerate(texts)], separator=separator),
        "utf-8",
        newline="",
    )
    assert read(path) == [as_messages(texts)]


def test_messages_that_span_lines_and_empty_turns(write):
    options = ReadOptions()
    (row,) = read_dialogues(write("a.txt", "User: A list?\nSystem: Yes\n\nNote: eggs\nUser: \nSystem: Done"), options)
    assert row["messages"] == as_messages(["A list?", "Yes\n\nNote: eggs Done"])
    assert +options.left_out == {"empty turns": 1}


def test_system_is_never_guessed(write):
    def log(*roles):
        return write("a.jsonl", [{"messages": [{"role": role, "content": role} for role in roles]}])

    assert read(log("system", "user", "tool", "assistant")) == [as_messages(["user", "assistant"])]
    assert read(log("system", "user")) == [as_messages(["user"])]
    assert read(log("user", "system"), bot_role="System") == [as_messages(["user", "system"])]
    with pytest.raises(DialogueError, match="line 1: 'system' answers the user"):
        read(log("user", "system"))
    with pytest.raises(DialogueError, match="3 speakers"):
        read(log("ann", "bo", "cy"))


def test_references_and_weights(write):
    rows = list(read_dialogues(write("a.tsv", "a EOS b\tc\nd\te\tf\n"), ReadOptions()))
    assert [(len(row["messages"]), row["references"]) for row in rows] == [(2, ["c"]), (1, ["e", "f"])]
    assert list(load_dialogues(write("b.tsv", FORMS["weights.tsv"]))["context_only_turns"]) == [[0], [1]]


@pytest.mark.parametrize(
    ("name", "content", "message", "good"),
    [
        ("a.jsonl", '["a"]\n\n{"messages": [\n["b"]\n', "line 3: not valid JSON", 2),
        ("a.jsonl", '["a"]\n{"title": 1}\n', "line 2: no dialogue among its columns", 1),
        ("a.jsonl", '["a"]\n{"messages": null}\n', "line 2: 'messages' is None", 1),
        ("a.jsonl", '["a"]\n["\\ud83d"]\n', "line 2: .*surrogates", 1),
        ("a.jsonl", '["a"]\n' + "[" * 100_000, "line 2: JSON beyond", 1),
        ("a.json", '[["a"], [1]]', "record 2: message 1 has no text", 1),
        ("a.csv", "id,speaker,text\n1,user,a\n1,bot,b,c\n", "line 3: 4 fields", 1),
        ("a.csv", "id,speaker,text\n1,user,a\n,bot,b\n", "line 3: the message has no conversation id", 1),
        ("a.csv", 'id,speaker,text\n1,user,a\n1,bot,"b\n', "line 3: a quotation mark", 1),
        ("a.csv", "id,speaker,text,turn\n1,bot,b,2\n1,user,a,1\n1,user,c,\n", "line 2: .*message 3 has no usable", 0),
        ("a.txt", "a __eou__\nb\n", "line 2: no __eou__", 1),
        ("a.txt", "only prose\n", "line 1: no line has a speaker", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_record_stops_the_run_or_is_counted(write, name, content, message, good):
    with pytest.raises(DialogueError, match=f"{name}, {message}"):
        read(write(name, content))
    options = ReadOptions(skip_bad_records=True)
    assert len(list(read_dialogues(write(name, content), options))) == good and options.left_out["bad records"] == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'["a"]\n["\xe9"]\n', "line 2: not UTF-8"),
        ("a.jsonl", b"", "no dialogues"),
        ("a.csv", b"who,said\na,b\n", "no header"),
        ("a.csv", b"id,ticket,speaker,text\n1,t,user,a\n2,t,bot,b\n3,t,user,c\n", "--id-column"),
        ("a.parquet", b"not parquet", "cannot be read"),
        *(
            (name, FORMS[name][:-9], "cannot be read")
            for name in ("a.jsonl.gz", "a.jsonl.xz", "a.jsonl.zst", "daily.zip")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(write, name, content, message):
    with pytest.raises(DialogueError, match=f"{name}.*{message}"):
        read(write(name, content))


@pytest.mark.parametrize(
    ("spaced", "typed"),
    [
        ("Oh , I ’ ll go .", "Oh, I'll go."),
        ("Fine.Let ' s pay $ 5 ( cash ) ...", "Fine. Let's pay $5 (cash)..."),
        ('He said " no " at 9 a.m. in the U.S.A .', 'He said "no" at 9 a.m. in the U.S.A.'),
        ("I do n't know my parents ’ plans 。", "I don't know my parents' plans."),
    ],
)
def test_dailydialog_spacing_is_undone(spaced, typed):
    assert undo_spacing(spaced) == typed


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("dailydialog/validation.zip", 1000),
        ("dailydialog/valid_authors_format.json", 1000),
        ("dstc9", 2200),
        ("fed", 500),
        ("bst", 1989),
        ("topical_chat/valid_freq.json", 539),
    ],
)
def test_the_public_files(shared, name, count):
    data = load_dialogues(shared / "data" / name)
    assert len(set(data["id"])) == count and all(data["messages"])


def test_the_multi_reference_file(shared):
    rows = read_dialogues(shared / "data/dailydialog_multiref/multireftest.json", ReadOptions())
    assert [len(row["references"]) for row in reply_contexts(rows)] == [5] * 6740


def test_invisible_differences_change_no_text(write):
    path = write("log.txt", "User: Is\xa0it open?\n\x1b[32mSystem: Yes.  \x1b[0m\nCome early.\n")
    assert [turn["content"] for turn in load_dialogues(path)[0]["messages"]] == ["Is it open?", "Yes.\nCome early."]


def test_a_rule_within_a_reply_is_counted(write):
    options = ReadOptions()
    (row,) = read_dialogues(write("a.txt", "User: Plan?\nBot: One\n---\nTwo\nUser: Fine"), options)
    assert row["messages"] == as_messages(["Plan?", "One\nTwo", "Fine"]) and options.left_out.total() == 1


def test_a_person_who_takes_over_is_not_the_bot(write):
    path = write("a.txt", "User: Help\nBot: Wait\nAgent: Hello\nUser: Hi")
    assert load_dialogues(path)[0]["roles_assumed"] == "User, Bot, Agent"
    assert read(path, bot_role="bot") == [as_messages(["Help", "Wait", "Hello Hi"])]


def test_a_bot_role_that_nobody_has(write):
    assert read(write("a.jsonl", as_rows(TWO)), bot_role="bot") == [as_messages(dialogue) for dialogue in TWO]
    with pytest.raises(DialogueError, match="a.csv: no speaker is called 'Bob'"):
        read(write("a.csv", table([(1, "Ann", "Hi"), (1, "Bo", "Hello")])), bot_role="Bob")


def test_a_response_is_the_bots(write):
    records = [{"context": ["a", "b"], "response": "c"}, {"history": ["a", "b"], "prompt": "c", "response": "d"}]
    answered, prompted = read(write("a.jsonl", records))
    assert [message["role"] for message in answered] == ["assistant", "user", "assistant"]
    assert prompted == as_messages("abcd")


def test_neither_a_source_nor_an_instruction_names_the_system(write):
    extras = [{"source": "web"}, {"system": "You are kind."}, {"system": "Bot 2.0"}, {}]
    rows = load_dialogues(write("old.jsonl", [{"messages": TWO[0], **extra} for extra in extras]))
    assert [system_of(row, "system") for row in rows] == ["old", "old", "Bot 2.0", "old"]
    assert rows[0]["source"] == "web"
