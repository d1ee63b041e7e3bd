"""Whole commands with their start-up."""

import json
import subprocess
import sys
from argparse import Namespace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import Table, apart, histories_of, save_model, seconds
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.runtime.files import write_whole


def _command(words: list[str], code: int) -> None:
    done = subprocess.run([sys.executable, "-m", "dialoflow_cli", *words], capture_output=True, text=True)
    assert done.returncode == code, done.stderr


def run(args: Namespace) -> Table:
    test_set = args.data_dir / "dailydialog_multiref"
    with TemporaryDirectory() as folder:
        apart(save_model, args, folder)
        logs = Path(folder, "logs.jsonl")
        logs.write_text(
            "".join(json.dumps(messages) + "\n" for messages in islice(cycle(histories_of(args)), args.inputs)),
            encoding="utf-8",
        )
        rated, scores = str(Path(folder, "rated.jsonl")), str(Path(folder, "scores.jsonl"))
        rows = islice(read_dialogues(args.data_dir / "ji2022", ReadOptions()), 1000)
        write_whole(rated, "".join(json.dumps(row) + "\n" for row in rows))
        _command(["score", rated, "--output", scores], 0)
        commands = {
            "--help": (["--help"], 0),
            "a usage error": (["score"], 2),
            f"score, {args.inputs:,} dialogues": (["score", folder, str(logs), "--allow-unvalidated"], 0),
            "the same with the default scorer": (["score", str(logs)], 0),
            "generate, up to 20 tokens each": (["generate", folder, str(logs), "--max-new-tokens=20"], 0),
            "compare, 1,000 saved scores a side": (["compare", scores, scores], 0),
            "correlate, 1,000 saved scores": (["correlate", rated, "--scores", scores], 0),
            "evaluate, 6,740 replies": (["evaluate", f"{test_set}/multireftest.json", f"{test_set}/hredf.txt"], 0),
        }
        return [["command", "seconds"]] + [
            [name, f"{seconds(partial(_command, *command)):.2f}"] for name, command in commands.items()
        ]
