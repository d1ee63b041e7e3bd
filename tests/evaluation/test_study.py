import csv
import io
import json
import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_dialogues

from dialoflow.data.own_outputs import is_own_output
from dialoflow.evaluation.study import sign_test


@given(st.integers(0, 60), st.integers(0, 60))
def test_the_sign_test(wins, losses):
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1)) / 2 ** (wins + losses)
    assert sign_test(wins, losses) == pytest.approx(min(1, 2 * tail))


@pytest.fixture
def sheet(command, write, tmp_path):
    files = [write("in.jsonl", random_dialogues(12)), write("good.txt", "=good\n" * 12), write("bad.txt", "bad\n" * 12)]
    words = ["sheet", *files, "--output", tmp_path / "sheet.csv", "--key", tmp_path / "key.json", "--cases", 10]
    command(*words)
    assert "exists" in command(*words, code=2).err
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def test_a_sheet_is_blind_and_its_answers_reach_the_right_system(sheet, command, write, tmp_path):
    header, *rows = sheet
    assert Counter(row[2] for row in rows) == {"'=good": 5, "bad": 5} and ".txt" not in str(sheet)
    filled = [[*row[:4], *(("B", "a") if row[2] == "bad" else (" A", "b")), "Tie"] for row in rows]
    contrary = [[*row[:4], row[5], "", ""] for row in filled]
    judges = [
        write("1.csv", as_csv([header, *filled])),
        write("2.csv", as_csv([["My answers"], header, [], *reversed(filled)], ";")),
        write("3.csv", as_csv([header, *contrary])),
    ]
    printed = command("tally", tmp_path / "key.json", *judges, "--json")
    assert json.loads(printed.out)["questions"] == {
        "relevance": {"wins": 10, "ties": 0, "losses": 0, "p": 2 / 1024},
        "informativeness": {"wins": 0, "ties": 0, "losses": 10, "p": 2 / 1024},
        "human-likeness": {"wins": 0, "ties": 10, "losses": 0, "p": 1},
    }
    assert "unanswered questions: 20" in printed.err


@pytest.mark.parametrize(("column", "value", "cause"), [(4, "maybe", "Write A, B or tie"), (0, "case-1", "this key")])
def test_a_bad_answer_is_named(sheet, command, write, tmp_path, column, value, cause):
    sheet[1][column] = value
    message = command("tally", tmp_path / "key.json", write("1.csv", as_csv(sheet)), code=2).err
    assert "1.csv, line 2" in message and cause in message


@pytest.mark.parametrize(
    ("answers", "verdict"),
    [
        ("A tie tie", "ties"),
        ("A B tie", "ties"),
        ("A tie", "ties"),
        ("A A B tie tie", "ties"),
        ("A A tie", "wins"),
        ("A B A", "wins"),
        ("B tie B", "losses"),
        ("A - -", "wins"),
    ],
)
def test_a_case_goes_to_the_majority_of_its_judges(sheet, command, write, tmp_path, answers, verdict):
    case = next(row for row in sheet[1:] if row[3] == "bad")
    judges = [
        write(f"{number}.csv", as_csv([sheet[0], [*case[:4], answer.strip("-"), "", ""]]))
        for number, answer in enumerate(answers.split())
    ]
    found = json.loads(command("tally", tmp_path / "key.json", *judges, "--json").out)["questions"]
    assert found["relevance"] == {"wins": 0, "ties": 0, "losses": 0, "p": 1} | {verdict: 1}


@pytest.mark.parametrize("content", ["[", "[]", '{"format": "dialoflow-study-1"}'])
def test_another_file_is_no_key(command, write, content):
    assert "not a key" in command("tally", write("key.json", content), write("1.csv", ""), code=2).err


def test_a_sheet_and_its_key_are_not_taken_for_dialogues(sheet, tmp_path):
    assert [is_own_output(tmp_path / name) for name in ("sheet.csv", "key.json", "in.jsonl")] == [True, True, False]


def test_a_key_is_not_left_without_its_sheet(command, write, tmp_path):
    files = [write("in.jsonl", [["Tea?"]]), write("a.txt", "Yes"), write("b.txt", "No")]
    command("sheet", *files, "--output", tmp_path / "a.txt/sheet.csv", "--key", tmp_path / "key.json", code=2)
    assert not (tmp_path / "key.json").exists()
