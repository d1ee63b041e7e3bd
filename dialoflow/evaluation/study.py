"""The paper's pairwise study by people: a blind sheet of two systems' replies, and the tally of filled ones."""

import csv
import hashlib
import io
import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dialoflow.data.files import table_rows
from dialoflow.data.options import ReadOptions, plain_name, report_left_out
from dialoflow.evaluation.reply_files import read_replies
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.tables import text_table

QUESTIONS = ("relevance", "informativeness", "human-likeness")
_KEY_FORMAT = "dialoflow-study-1"
_ANSWERS = {"a": 1, "b": -1, "tie": 0}


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = " ".join(text.split())
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def write_sheet(
    contexts: Sequence[dict[str, Any]], paths: Sequence[str], sheet: str, key: str, cases: int, seed: int
) -> int:
    """Write up to `cases` rows for the judges, and the key that says whose reply is A. Gives the number of rows."""
    for path in (sheet, key):
        if Path(path).exists() or Path(sheet).resolve() == Path(key).resolve():
            raise ValueError(
                f"{path} exists or is named twice. Answers are lost with their sheet or key; choose another."
            )
    replies = [read_replies(path, contexts) for path in paths]
    generator = random.Random(seed)
    chosen = generator.sample(range(len(contexts)), min(cases, len(contexts)))
    sides = generator.sample([number % 2 for number in range(len(chosen))], len(chosen))
    # In each case's name, so that a sheet cannot be tallied with another study's key.
    study = hashlib.sha256(json.dumps([replies, chosen, sides]).encode()).hexdigest()[:6]

    text, system_a = io.StringIO(), {}
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(["case", "history", "reply A", "reply B", *(f"{name} (A, B or tie)" for name in QUESTIONS)])
    for number, (index, side) in enumerate(zip(chosen, sides, strict=True), 1):
        case = f"case-{study}-{number}"
        system_a[case] = side
        history = "\n".join(f"{turn['role']}: {turn['content']}" for turn in contexts[index]["messages"])
        writer.writerow([case, history, _as_text(replies[side][index]), _as_text(replies[1 - side][index]), "", "", ""])
    ids = dict(zip(system_a, (contexts[index]["id"] for index in chosen), strict=True))
    write_whole(key, json.dumps({"format": _KEY_FORMAT, "systems": paths, "system_a": system_a, "ids": ids}, indent=2))
    write_whole(sheet, text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8.
    return len(chosen)


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value."""
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / 2 ** (wins + losses))


def _column(columns: Any, name: str) -> str | None:
    return next((column for column in columns if plain_name(column).startswith(plain_name(name))), None)


def _votes(path: str, system_a: dict[str, int], options: ReadOptions) -> Iterator[tuple[str, str, int]]:
    """(question, case, vote), where 1 is for the first system and -1 for the second."""
    seen = set()
    for where, row in table_rows(path, lambda cells: all(_column(cells, n) for n in ("case", *QUESTIONS)), options):
        case = row[_column(row, "case")].strip().casefold()
        if case not in system_a or case in seen:
            raise ValueError(f"{where}: the case {case!r} {'stands twice' if case in seen else 'is not in this key'}.")
        seen.add(case)
        for question in QUESTIONS:
            answer = row[_column(row, question)].strip()
            if not answer:
                options.left_out["unanswered questions"] += 1
            elif plain_name(answer) in _ANSWERS:
                yield question, case, _ANSWERS[plain_name(answer)] * (-1 if system_a[case] else 1)
            else:
                raise ValueError(f"{where}: {question} is {answer!r:.40}. Write A, B or tie.")
    options.left_out["cases missing from a sheet"] += len(system_a) - len(seen)


def tally(key: str, sheets: Sequence[str]) -> dict[str, Any]:
    """Each case counts once, by its judges' majority: their answers to one case are not independent."""
    try:
        study = json.loads(Path(key).read_text(encoding="utf-8"))
    except ValueError:
        study = None
    if not isinstance(study, dict) or study.get("format") != _KEY_FORMAT:
        raise ValueError(f"{key} is not a key of `dialoflow sheet`.")
    if len({Path(sheet).resolve() for sheet in sheets}) < len(sheets):
        raise ValueError("A sheet is named twice.")
    options = ReadOptions()
    balance: dict[str, Counter[str]] = defaultdict(Counter)
    for sheet in sheets:
        for question, case, vote in _votes(sheet, study["system_a"], options):
            balance[question][case] += vote
    report_left_out(options.left_out)
    if not balance:
        raise ValueError(f"{', '.join(sheets)}: no question is answered.")
    questions = {}
    for question in QUESTIONS:
        votes = list(balance[question].values())
        wins, losses = sum(vote > 0 for vote in votes), sum(vote < 0 for vote in votes)
        questions[question] = {"wins": wins, "ties": votes.count(0), "losses": losses, "p": sign_test(wins, losses)}
    return {"systems": study["systems"], "sheets": len(sheets), "questions": questions}


def tally_text(found: dict[str, Any]) -> str:
    first, second = found["systems"]
    rows = [[name, r["wins"], r["ties"], r["losses"], f"{r['p']:.3g}"] for name, r in found["questions"].items()]
    return text_table([["", f"{first} wins", "ties", f"{second} wins", "p (sign test)"], *rows])
