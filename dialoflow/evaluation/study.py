"""The paper's pairwise study by people: a blind sheet of two systems' replies, and the tally of filled ones."""

import csv
import hashlib
import io
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from dialoflow.data.files import table_rows
from dialoflow.data.options import ReadOptions, plain_name, report_left_out
from dialoflow.evaluation.matching import Context, read_replies
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.tables import printable, text_table

QUESTIONS = ("relevance", "informativeness", "human-likeness")
_KEY_FORMAT = "dialoflow-study-1"
_ANSWERS = {"a": 1, "b": -1, "tie": 0}


class QuestionTally(TypedDict):
    wins: int  # Of the first system.
    ties: int
    losses: int
    p: float


class Tally(TypedDict):
    systems: list[str]
    sheets: int
    questions: dict[str, QuestionTally]


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable(" ".join(text.split()))
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def write_sheet(contexts: Sequence[Context], paths: Sequence[str], sheet: str, key: str, cases: int, seed: int) -> int:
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
        writer.writerow(
            [case, printable(history), _as_text(replies[side][index]), _as_text(replies[1 - side][index]), "", "", ""]
        )
    ids = dict(zip(system_a, (contexts[index]["id"] for index in chosen), strict=True))
    write_whole(key, json.dumps({"format": _KEY_FORMAT, "systems": paths, "system_a": system_a, "ids": ids}, indent=2))
    try:
        write_whole(sheet, text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8.
    except OSError:
        Path(key).unlink()  # It would stand in the way of another try.
        raise
    return len(chosen)


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value."""
    from scipy.stats import binomtest

    return float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def majority(votes: Sequence[int]) -> int:
    """The answer of more than half of a case's judges. Where there is none, the case is a tie."""
    vote, count = Counter(votes).most_common(1)[0]
    return vote if 2 * count > len(votes) else 0


def _column(columns: Iterable[str], name: str) -> str:
    return next((column for column in columns if plain_name(column).startswith(plain_name(name))), "")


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


def _read_key(path: str) -> tuple[list[str], dict[str, int]]:
    """The two systems, and for each case which of them is A."""
    with suppress(ValueError):
        match json.loads(Path(path).read_text(encoding="utf-8-sig")):
            case {"format": kind, "systems": [_, _] as systems, "system_a": dict(system_a)} if kind == _KEY_FORMAT:
                return systems, system_a
    raise ValueError(f"{path} is not a key of `dialoflow sheet`.")


def tally(key: str, sheets: Sequence[str]) -> Tally:
    """Each case counts once, by its judges' majority: their answers to one case are not independent."""
    systems, system_a = _read_key(key)
    if len({Path(sheet).resolve() for sheet in sheets}) < len(sheets):
        raise ValueError("A sheet is named twice.")
    options = ReadOptions()
    votes: dict[str, dict[str, list[int]]] = {question: defaultdict(list) for question in QUESTIONS}
    for sheet in sheets:
        for question, case, vote in _votes(sheet, system_a, options):
            votes[question][case].append(vote)
    report_left_out(options.left_out)
    if not any(votes.values()):
        raise ValueError(f"{', '.join(sheets)}: no question is answered.")
    questions: dict[str, QuestionTally] = {}
    for question, cases in votes.items():
        verdicts = Counter(map(majority, cases.values()))
        wins, ties, losses = verdicts[1], verdicts[0], verdicts[-1]
        questions[question] = {"wins": wins, "ties": ties, "losses": losses, "p": sign_test(wins, losses)}
    return {"systems": systems, "sheets": len(sheets), "questions": questions}


def tally_text(found: Tally) -> str:
    first, second = found["systems"]
    rows = [[name, r["wins"], r["ties"], r["losses"], f"{r['p']:.3g}"] for name, r in found["questions"].items()]
    return text_table([["", f"{first} wins", "ties", f"{second} wins", "p (sign test)"], *rows])
