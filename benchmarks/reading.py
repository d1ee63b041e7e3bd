"""Time the reader on made-up logs of each kind, at one size and at ten times that size."""

import json
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.data.turns import ROLES, Turn

TURNS, SIZES = 10, (1000, 10_000)


def _messages(number: int) -> list[Turn]:
    text = "is about as long as the turns of most chats are."
    return [{"role": ROLES[turn % 2], "content": f"Turn {turn} of {number} {text}"} for turn in range(TURNS)]


def _time(number: int, turn: int) -> datetime:
    return datetime(2024, 3, 14) + timedelta(minutes=number, seconds=turn)


def _dialogues(count: int) -> Iterator[str]:
    return (json.dumps({"id": number, "messages": _messages(number)}) for number in range(count))


def _transcripts(count: int) -> Iterator[str]:
    for number in range(count):
        yield from (f"{message['role']}: {message['content']}" for message in _messages(number))
        yield ""


def _table(time_format: str) -> Callable[[int], Iterator[str]]:
    def lines(count: int) -> Iterator[str]:
        yield "conversation_id,timestamp,speaker,text"
        for number in range(count):
            for turn, message in reversed(list(enumerate(_messages(number)))):
                yield f"{number},{_time(number, turn):{time_format}},{message['role']},{message['content']}"

    return lines


def _traces(count: int) -> Iterator[str]:
    for number in range(count):
        messages = _messages(number)
        for turn in range(1, TURNS, 2):
            names = {"id": f"{number}/{turn}", "sessionId": number, "timestamp": _time(number, turn).isoformat()}
            yield json.dumps({**names, "input": messages[:turn], "output": messages[turn]})


LOGS = {
    "dialogues.jsonl": _dialogues,
    "transcripts.txt": _transcripts,
    "iso_times.csv": _table("%Y-%m-%d %H:%M:%S"),
    "us_times.csv": _table("%m/%d/%Y %I:%M:%S %p"),
    "langfuse.jsonl": _traces,
}


def seconds_to_read(path: Path, count: int) -> float:
    path.write_text("\n".join(LOGS[path.name](count)), encoding="utf-8")
    start = time.process_time()
    read = sum(len(row["messages"]) == TURNS for row in read_dialogues(path, ReadOptions()))
    if read != count:
        raise SystemExit(f"{path.name}: {read} of {count} conversations were read whole")
    return time.process_time() - start


def run(_: Namespace) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        rows = [[name, *(f"{seconds_to_read(Path(folder, name), n):.2f} s" for n in SIZES)] for name in LOGS]
    return [["log", *(f"{size:,} conversations" for size in SIZES)], *rows]
