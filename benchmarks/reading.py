"""Reading and tokenising a stream of JSON Lines, at two sizes."""

import json
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import Table, apart, dailydialog, now
from dialoflow import DialoFlowTokenizer, load_dialogues
from dialoflow.runtime.chunks import chunks


def _read(args: Namespace, path: Path) -> tuple[int, float]:
    tokenizer, rows = DialoFlowTokenizer.from_gpt2(args.model), load_dialogues(path, streaming=True)
    start, tokens = now(), 0
    for batch in chunks(rows, 32):
        dialogues = tokenizer.encode_dialogues(row["messages"] for row in batch)
        tokens += sum(len(text) for dialogue in dialogues for text in dialogue)
    return tokens, now() - start


def run(args: Namespace) -> Table:
    text = "".join(json.dumps({"messages": messages}) + "\n" for messages in dailydialog(args))
    table: Table = [["reading", "text tokens/s", "peak GB"]]
    with TemporaryDirectory() as folder:
        for copies in (1, 10):
            (path := Path(folder, "dialogues.jsonl")).write_text(text * copies)
            (tokens, time), memory = apart(_read, args, path)
            table.append([f"{tokens:,} tokens", f"{tokens / time:,.0f}", f"{memory:.2f}"])
    return table
