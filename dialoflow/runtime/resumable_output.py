"""Results as JSON Lines, in input order, from a run that may be killed and started again."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from dialoflow.runtime.files import is_stream, naming, sole_writer
from dialoflow.runtime.processes import map_across, processes

logger = logging.getLogger("dialoflow")

Row = dict[str, Any]
_LINE_START = b'{"digest": "'


def _digest(row: object, settings: str) -> str:
    return hashlib.sha256(json.dumps([settings, row], default=str).encode()).hexdigest()[:12]


def _parsed(line: bytes) -> Mapping[str, object]:
    try:
        return json.loads(line) if line.startswith(_LINE_START) else {}
    except ValueError:
        return {}


class _ResultFile[Item]:
    """What an earlier run left in a file, and the lines that this one adds."""

    def __init__(self, path: Path, settings: str, chunk_size: int) -> None:
        self.path, self.settings, self.chunk_size = path, settings, chunk_size
        self.kept_bytes = 0
        self.cut_chunk: list[Item] = []  # The finished rows of the chunk in which the earlier run stopped.
        self._is_begun = False

    def finished(self, rows: Iterator[Item]) -> Iterator[tuple[Item, Mapping[str, object]]]:
        """Take a row for each whole line, which must be that row's result."""
        count = 0
        with self.path.open("rb") as file:
            for line in file:
                if not line.endswith(b"\n") and _LINE_START.startswith(line[: len(_LINE_START)]):
                    break
                row, result = next(rows, None), _parsed(line)
                if row is None or result.get("digest") != _digest(row, self.settings):
                    raise ValueError(self._refusal(count + 1, result))
                count, self.kept_bytes = count + 1, self.kept_bytes + len(line)
                self.cut_chunk.append(row)
                if len(self.cut_chunk) == self.chunk_size:
                    self.cut_chunk.clear()
                yield row, result
        if count:
            logger.info(f"Went on after the {count:,} results in {self.path}")

    def _refusal(self, number: int, result: Mapping[str, object]) -> str:
        cause = "other results, or other data"
        if (signature := result.get("signature")) and str(signature) not in self.settings:
            cause = f"other results, from another model, version or setting (their signature is {signature})"
        return (
            f"Line {number} of {self.path} holds {cause}. The file is left as it is. "
            "Choose another --output, or pass --overwrite."
        )

    def append(self, lines: str) -> None:
        with naming(self.path):
            if not self._is_begun and self.path.exists():  # Only now, so that an earlier error loses nothing.
                if not self.kept_bytes and self.path.stat().st_nlink > 1:
                    self.path.resolve().unlink()  # Its other names keep their content.
                else:
                    os.truncate(self.path, self.kept_bytes)
            self._is_begun = True
            try:
                with self.path.open("ab") as file:
                    file.write(lines.encode())
            except OSError:
                if self.path.is_file() and not self.path.stat().st_size:  # It could not be told from an empty log.
                    self.path.unlink()
                raise


def stream_results[Item, Outcome: Mapping[str, object]](
    rows: Iterable[Item],
    work: Callable[[list[Item]], list[Outcome]],
    settings: str,
    output: str | None,
    overwrite: bool,
    chunk_size: int,
    to_stdout: bool = True,
) -> Generator[tuple[Item, Outcome]]:
    """Each row with its result, which is also written to `output`. A second run on that file is refused meanwhile.

    A result carries a digest of its row and `settings`. Those already in `output` are reused if their digests match;
    if not, the file is left as it is and the run is refused. `work` gets the same chunks however often a run is
    stopped, so a result may depend on its chunk, as sampled replies and rounded sums do.
    """
    from tqdm import tqdm

    state, rows = processes(), iter(rows)
    file = _ResultFile[Item](Path(output), settings, chunk_size) if output and not is_stream(output) else None

    def paired(chunk: list[Item]) -> list[tuple[Item, Outcome]]:
        pairs = zip(chunk, work(chunk), strict=True)
        return [(row, cast(Outcome, {"digest": _digest(row, settings), **result})) for row, result in pairs]

    with (
        sole_writer(file.path) if file and state.is_main_process else nullcontext(),
        open(output, "w", encoding="utf-8") if output and not file else nullcontext(sys.stdout) as stream,
    ):
        done = 0
        if file and file.path.exists() and not overwrite:
            yield from cast(Iterator[tuple[Item, Outcome]], file.finished(rows))
            if following := list(islice(rows, 1)):
                rows, done = chain(file.cut_chunk, following, rows), len(file.cut_chunk)
        state.wait_for_everyone()
        with tqdm(unit=" dialogues", disable=None if state.is_main_process else True) as progress:
            for chunk in map_across(paired, rows, chunk_size):
                pairs, done = chunk[done:], 0
                if state.is_main_process and (output or to_stdout):
                    lines = "".join(json.dumps(result, allow_nan=False, default=str) + "\n" for _, result in pairs)
                    if file:
                        file.append(lines)
                    else:
                        print(lines, end="", file=stream, flush=True)
                progress.update(len(pairs))
                yield from pairs
