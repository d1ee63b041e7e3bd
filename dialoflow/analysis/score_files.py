"""Read the output of `dialoflow score`."""

import math
import os

from dialoflow.analysis.metrics import METRICS
from dialoflow.data.files import json_lines
from dialoflow.data.results import FINDINGS, Result


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_turn(turn: object) -> bool:
    findings = turn.get("findings") if isinstance(turn, dict) else None
    return findings == [] or (isinstance(findings, list) and all(str(name) in FINDINGS for name in findings))


def _fault(record: object) -> str | None:
    if isinstance(record, ValueError):
        return str(record)
    if not (isinstance(record, dict) and {"id", "signature"} <= record.keys() and record.keys() & set(METRICS)):
        return "it needs an id, a signature and a score"
    for name in METRICS:
        if record.get(name) is not None and not _is_number(record[name]):
            return f"its {name} is not a finite number"
    for name in ("signature", "content", "digest"):
        if not isinstance(record.get(name, ""), str):
            return f"its {name} is not text"
    turns, similarities = record.get("turns", []), record.get("similarities", [])
    if not (isinstance(turns, list) and all(map(_is_turn, turns))):
        return "its turns are damaged"
    if not (isinstance(similarities, list) and set(map(type, similarities)) <= {int, float}):
        return "its similarities are damaged"
    return None


def stored_results(path: str | os.PathLike[str]) -> list[Result]:
    """The results in a file of `dialoflow score`."""
    results = []
    for where, record in json_lines(os.fspath(path)):
        if fault := _fault(record):
            raise ValueError(f"{where}: not a result of `dialoflow score`: {fault}.")
        results.append(record)
    if not results:
        raise ValueError(f"{path} holds no results.")
    return results
