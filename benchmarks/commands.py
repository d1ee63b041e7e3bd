"""Whole commands on small inputs, where starting up is most of the time."""

import json
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import Table, apart, dailydialog, dialoflow_model, seconds


def _save(args: Namespace, folder: str) -> None:
    for part in dialoflow_model(args):
        part.save_pretrained(folder)


def _command(words: list[str], code: int) -> None:
    done = subprocess.run([sys.executable, "-m", "dialoflow_cli", *words], capture_output=True, text=True)
    assert done.returncode == code, done.stderr


def run(args: Namespace) -> Table:
    test_set = args.data_dir / "dailydialog_multiref"
    with TemporaryDirectory() as folder:
        apart(_save, args, folder)
        logs = Path(folder, "logs.jsonl")
        logs.write_text("".join(json.dumps(messages) + "\n" for messages in dailydialog(args)[:10]))
        commands = {
            "--help": (["--help"], 0),
            "a usage error": (["score"], 2),
            "score, 10 dialogues": (["score", folder, str(logs), "--allow-unvalidated"], 0),
            "generate, 10 replies of up to 20 tokens": (["generate", folder, str(logs), "--max-new-tokens=20"], 0),
            "evaluate, 6,740 replies": (["evaluate", f"{test_set}/multireftest.json", f"{test_set}/hredf.txt"], 0),
        }
        return [["command", "seconds"]] + [
            [name, f"{seconds(partial(_command, *command)):.2f}"] for name, command in commands.items()
        ]
