import json

import pytest

from dialoflow.data.options import ReadOptions
from dialoflow.data.turns import content_digest
from dialoflow.evaluation.matching import read_contexts


def replies_to(path, tied=True, **reading):
    """As `dialoflow generate` writes them; version 0.1 wrote no `content`."""
    return [
        {"id": row["id"], "reply": "yes"} | ({"content": content_digest(row["messages"])} if tied else {})
        for row in read_contexts(path, ReadOptions(**reading))
    ]


def contexts(*questions):
    return [{"messages": [question], "references": ["yes"]} for question in questions]


@pytest.fixture(params=["evaluate", "sheet"])
def use(request, command, write, tmp_path):
    def use(test_set, replies, code=0):
        flags = ["--output", tmp_path / "s.csv", "--key", tmp_path / "k.json"] * (request.param == "sheet")
        return command(request.param, test_set, *[write("replies.jsonl", replies)] * 2, *flags, code=code)

    return use


def test_replies_to_another_file_with_the_same_ids_are_refused(use, write):
    ours, other = write("a/test.jsonl", contexts("Tea?", "Milk?")), write("b/test.jsonl", contexts("Tea?", "Rum?"))
    printed = use(ours, replies_to(other), code=2)
    assert "replies.jsonl, line 2: this reply to test:1 was written for another history" in printed.err
    assert not use(ours, replies_to(ours)[::-1]).err


def test_replies_without_content_are_checked_by_their_ids(use, write):
    ours, longer = write("a/test.jsonl", contexts("Tea?")), write("b/test.jsonl", contexts("Rum?", "Milk?"))
    assert "also answers test:1" in use(ours, replies_to(longer, tied=False), code=2).err
    assert "no reply to 1 contexts" in use(longer, replies_to(ours, tied=False), code=2).err
    assert "by their ids alone" in use(ours, replies_to(ours, tied=False)).err


def test_a_part_of_the_test_set_can_be_used(use, write):
    part, whole = write("a/test.jsonl", contexts("Tea?")), write("b/test.jsonl", contexts("Tea?", "Milk?"))
    assert "replies to other contexts: 1" in use(part, replies_to(whole)).err


@pytest.mark.parametrize("keep_spacing", [False, True])
def test_dailydialogs_spacing_does_not_make_another_history(command, write, keep_spacing):
    turns = [{"text": text, "act": "", "emotion": "", "responses": ["yes"]} for text in ("Oh , I ’ ll go .", "Ok ?")]
    path = write("test.json", [{"dialogue": turns}, {"dialogue": turns[::-1]}])
    assert replies_to(path) != replies_to(path, keep_spacing=True)
    printed = command("evaluate", path, write("replies.jsonl", replies_to(path, keep_spacing=keep_spacing)), "--json")
    assert json.loads(printed.out)["signature"].startswith("contexts:4|")
