import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading_support import rows_of, said

from dialoflow.data.conversations.transcripts import _any_label, _label
from dialoflow.data.options import DialogueError


@pytest.mark.parametrize(
    "line",
    [
        "[09:0{n}] {who}: {text}",
        "[2024-03-14T09:0{n}:00.123Z] {who}: {text}",
        "3/14/24, 9:0{n} AM - {who}: {text}",
        "[14.03.2024, 09:0{n}:00] {who}: {text}",
        "Mar 14 09:0{n}:00 {who}: {text}",
        "Thursday, March 14, 2024 9:0{n} AM {who}: {text}",
        "14 March 2024 09:0{n} CET | {who}: {text}",
        "2024-03-14 09:0{n}:00,120 INFO {who}: {text}",
        "2024-03-14 09:0{n}:00\t{who}\t{text}",
        "(09:0{n}:00 AM) {who}: {text}",
        "{who} (9:0{n} AM): {text}",
        "{who} [2024-03-14 09:0{n}]: {text}",
        "09:0{n} <{who}> {text}",
    ],
)
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_times_beside_the_speaker(write, line, order):
    turns = [("User", "at 9:30: a"), ("Pip", "b\nUser: no label"), ("User", "c\td")]
    text = "\n".join(line.format(n=n, who=turns[n][0], text=turns[n][1]) for n in order)
    assert said(write("a.txt", text)) == ["at 9:30: a|>b\nUser: no label|c\td"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**User:** a\n**Assistant**: b", ["a|>b"]),
        ("[user] a\n[bot] b", ["a|>b"]),
        ("Ann (customer): a\nPip (bot): b", ["a|>b"]),
        ("Pip: hi\nUser: a\nPip:\nUser: b", [">hi|a|>|b"]),
        ("User: a\nBot:", ["a|>"]),
        ("User: a\tb\nBot: c\td\nuser\te", ["a\tb|>c\td\nuser\te"]),
        ("USER\ta: b\nSYSTEM\t\nUSER\tc\td", ["a: b|>|c\td"]),
        ("User: a\nBot: ```\nUser: x\n\n\n---\nBot: y\n```\nUser: b", ["a|>```\nUser: x\n\n\n---\nBot: y\n```|b"]),
        ("User: a\nBot: ```py\ncut\nUser: b\nBot: ```py\nx\n```", ["a|>```py\ncut|b|>```py\nx\n```"]),
        ("User: a\nBot: so\n````\n```\nUser: x\n```\n````", ["a|>so\n````\n```\nUser: x\n```\n````"]),
        ("User: a\nBot:\n    db:\n      user: x\n      system: y", ["a|>    db:\n      user: x\n      system: y"]),
        ("User: a\nBot: b\nuser: admin\nUser: c", ["a|>b\nuser: admin|c"]),
        ("User: a\nModel: X200\nBot: b\nClient: Acme", ["a\nModel: X200|>b\nClient: Acme"]),
        ("User: a\nBot: b\n09:00 Breakfast: eggs", ["a|>b\n09:00 Breakfast: eggs"]),
        ("User: a\nBot: b\nrole,text\nx,y", ["a|>b\nrole,text\nx,y"]),
        ("User: a __eou__ b\nBot: c\nUser: d", ["a __eou__ b|>c|d"]),
        ("User: a\nPip: b\nStep: 1\nStep: 2", ["a|>b\nStep: 1\nStep: 2"]),
        ("[09:00] User: a\n[09:01] Ann joined the chat\n[09:01]\xa0Bot: b\n09:30 Tea", ["a|>b\n09:30 Tea"]),
        ("Ann: a\nBot: b\n\nCarl: c\nBot: d", ["a|>b", "c|>d"]),
        ("User: a\nPip: b\nSystem: Chat ended.\n\nUser: c\nPip: d", ["a|>b", "c|>d"]),
    ],
)
def test_what_is_a_label_and_what_is_text(write, text, expected):
    path = write("a.txt", text)
    assert said(path) == expected and not any("roles_assumed" in row for row in rows_of(path))


def test_two_that_answer_every_turn_need_the_bots_name(write):
    path = write("a.txt", "User: a\nSystem: typing\nPip: b\nUser: c\nSystem: typing\nPip: d")
    with pytest.raises(DialogueError, match="both 'system' and 'pip' answer the user; .*--bot-role"):
        said(path)
    assert said(path, bot_role="Pip") == ["a|>b|c|>d"]
    assert said(path, bot_role="System") == ["a|>typing\nPip: b|c|>typing\nPip: d"]


def test_someone_with_a_name_who_takes_over_is_not_part_of_the_users_text(write):
    (row,) = rows_of(write("a.txt", "User: a\nBot: b\nUser: c\nSara: d\nUser: e\nSara: f"))
    assert row["roles_assumed"] == "User, Bot, Sara"
    with pytest.raises(DialogueError, match="both 'system' and 'sara'"):
        said(write("a.txt", "[9:00] User: a\n[9:01] System: b\n[9:02] User: c\n[9:03] System: d\n[9:04] Sara: e"))


@given(st.sampled_from(["User", "Mar", "Zoë", "a" * 31, "a b"]), st.sampled_from([": ", ":"]), st.text("9:/* \ta"))
def test_the_quick_way_finds_the_label_that_the_pattern_finds(word, colon, text):
    assert _label(word + colon + text) == _any_label(word + colon + text)
