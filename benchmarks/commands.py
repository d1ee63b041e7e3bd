"""Whole commands on a few dialogues, where start-up is most of the time, beside another release's."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measure import Table, apart, histories_of, save_model, seconds

OURS = (sys.executable, "-m", "dialoflow_cli")
_ROUNDS = 3


def run_command(*words: object, typed: str = "", executable: Sequence[str] = OURS) -> None:
    # Bytecode is cached as after an install, and a peer imports its own code.
    unset = ("PYTHONDONTWRITEBYTECODE", *(() if executable == OURS else ("PYTHONPATH",)))
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    line = [*executable, *map(str, words)]
    done = subprocess.run(line, input=typed, capture_output=True, encoding="utf-8", env=environment)
    assert done.returncode == 0, done.stderr


def write_lines(path: Path, rows: Sequence[object]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def _row(name: str, words: Sequence[object], executables: Sequence[Sequence[str]]) -> list[str]:
    """The contenders take turns, so that both meet the same load on the machine."""
    jobs = [partial(run_command, *words, executable=executable) for executable in executables]
    rounds = [[seconds(job) for job in jobs] for _ in range(_ROUNDS)]
    ours, *peer = map(median, zip(*rounds, strict=True))
    return [name, f"{ours:.2f}", *([f"{peer[0]:.2f}", f"{peer[0] / ours:.1f}x"] if peer else ["", ""])]


def run(args: Namespace) -> Table:
    both = [OURS, *([[args.peer]] if args.peer else [])]
    with TemporaryDirectory() as folder:
        model = args.checkpoint or folder
        if not args.checkpoint:
            apart(partial(save_model, tie_vocabulary_heads=False), args, folder)  # As every release can read.
        logs = write_lines(Path(folder, "logs.jsonl"), list(islice(cycle(histories_of(args)), args.inputs)))
        twenty = ["--min-new-tokens=20", "--max-new-tokens=20"]
        return [
            [f"command, {args.inputs:,} dialogues", "seconds", "peer", "ratio"],
            _row("--help", ["--help"], [OURS]),
            _row("score MODEL", ["score", model, logs, "--allow-unvalidated"], both),
            _row("generate MODEL, 20 tokens each", ["generate", model, logs, *twenty], both),
            _row("score", ["score", logs], [OURS]),
            _row("generate, 20 tokens each", ["generate", logs, *twenty], [OURS]),
        ]
