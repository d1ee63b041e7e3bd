"""Results as JSON Lines, in input order, from a run that may be killed and started again."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dialoflow.runtime.processes import map_across, processes

logger = logging.getLogger("dialoflow")

Row = dict[str, Any]


def _digest(row: Row, settings: str) -> str:
    return hashlib.sha256(json.dumps([settings, row], default=str).encode()).hexdigest()[:12]


def _whole_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


def stream_results(
    rows: Iterable[Row],
    work: Callable[[list[Row]], list[Row]],
    settings: str,
    output: str | None,
    overwrite: bool,
    chunk_size: int,
    to_stdout: bool = True,
) -> Iterator[tuple[Row, Row]]:
    """Each row with its result, which is also written to `output`.

    A result carries a digest of its row and `settings`. Those already in `output` are reused if their digests match;
    if not, the file is left as it is and the run is refused.
    """
    state, rows = processes(), iter(rows)
    path = Path(output) if output else None
    kept_bytes = 0
    if path is not None and path.is_file() and not overwrite:
        refusal = f"{path} holds other results, or other data. Choose another --output, or pass --overwrite."
        for number, line in enumerate(_whole_lines(path), 1):
            row = next(rows, None)
            if row is None or f'"digest": "{_digest(row, settings)}"'.encode() not in line:
                raise ValueError(f"Line {number} of {refusal}")
            kept_bytes += len(line)
            yield row, json.loads(line)
        with path.open("rb") as existing:
            existing.seek(kept_bytes)
            if not b'{"digest": "'.startswith(existing.read(12)):
                raise ValueError(refusal)
        if kept_bytes:
            logger.info(f"Went on after the {number:,} results in {path}")
    state.wait_for_everyone()

    def paired(chunk: list[Row]) -> list[tuple[Row, Row]]:
        return [
            (row, {"digest": _digest(row, settings), **result}) for row, result in zip(chunk, work(chunk), strict=True)
        ]

    file = sys.stdout if to_stdout and path is None and state.is_main_process else None
    try:
        with tqdm(unit=" dialogues", disable=None if state.is_main_process else True) as progress:
            for pairs in map_across(paired, rows, chunk_size):
                if file is None and path is not None and state.is_main_process:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if path.is_file():  # Only now, so that an error before the first result loses nothing.
                        os.truncate(path, kept_bytes)
                    file = path.open("a", encoding="utf-8")
                if file is not None:
                    file.writelines(json.dumps(result, allow_nan=False, default=str) + "\n" for _, result in pairs)
                    file.flush()
                progress.update(len(pairs))
                yield from pairs
    finally:
        if file not in (None, sys.stdout):
            file.close()
