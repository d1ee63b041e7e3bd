"""Find the saved result that a dialogue was given."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product

from dialoflow.analysis.agreement import Rated, RatedLog
from dialoflow.analysis.score_files import stored_results
from dialoflow.data.options import find_column
from dialoflow.data.ratings import USUAL_RATINGS
from dialoflow.data.records import Dialogue
from dialoflow.data.results import Result
from dialoflow.data.turns import Turn, without_empty_replies

_NEWER_COLUMNS = ("started_at",)  # Which the reader of version 0.1 did not add.


def _utterances(row: Dialogue) -> list[Turn]:
    return without_empty_replies(row["messages"], Counter())


def _first_version_digests(row: Dialogue, signature: str, log: RatedLog) -> Iterator[str]:
    """What version 0.1 may have written as `digest`: a hash of its settings and the row, with or without the rating."""
    record: dict[str, object] = {name: value for name, value in row.items() if name not in _NEWER_COLUMNS}
    if not all(turn["content"] for turn in row["messages"]):  # It dropped empty replies, and kept the lines as written.
        record["messages"] = _utterances(row)
        record.setdefault("raw_turns", [turn["content"] for turn in row["messages"]])
        last = "source_file" if "source_file" in record else "source"
        record[last] = record.pop(last)
    paths = [log.rating_column] if log.rating_column else USUAL_RATINGS
    ratings = {find_column(record, path.partition(".")[0], ()) for path in paths}
    unrated = {name: value for name, value in record.items() if name not in ratings}
    for version, system_column in product((record, unrated), (log.system_column, "system")):
        text = json.dumps([f"{signature}|{system_column}", version], default=str)
        yield hashlib.sha256(text.encode()).hexdigest()[:12]


def _came_from(result: Result, row: Dialogue, log: RatedLog) -> bool:
    """For a result that has the row's id and not its `content`."""
    if "content" in result:
        return False
    if "digest" in result:
        return result["digest"] in _first_version_digests(row, result["signature"], log)
    # Not written by the command, so there is nothing to go by but its length.
    return "similarities" not in result or len(result["similarities"]) == len(_utterances(row))


class SavedScores:
    """Saved results, found by what was said in their dialogues, whatever the order or the ids."""

    def __init__(self, path: str) -> None:
        self.path = path
        results = stored_results(path)
        if len({result["signature"] for result in results}) > 1:
            raise ValueError(f"{path} holds scores that were made differently. Score the log again, in one run.")
        self._by_content = {result["content"]: result for result in results if "content" in result}
        self._by_id: dict[tuple[str | None, str], list[Result]] = defaultdict(list)
        for result in results:
            system = str(result["system"]) if "system" in result else None
            self._by_id[system, str(result["id"])].append(result)

    def result_of(self, row: Dialogue, item: Rated, log: RatedLog) -> Result | None:
        """None if the dialogue was not scored. A result of another dialogue under its id is an error."""
        if item.content in self._by_content:
            return self._by_content[item.content]
        namesakes = self._by_id.get((item.system, row["id"])) or self._by_id.get((None, row["id"]), [])
        matches = [result for result in namesakes if _came_from(result, row, log)]
        if namesakes and not matches:
            raise ValueError(
                f"{self.path}: the result with the id {row['id']!r} is not of this log's dialogue with that id. "
                "The scores are of another log, or the log has changed since. Score it again."
            )
        if len(matches) > 1 and "digest" not in matches[0]:
            raise ValueError(f"{self.path}: the id {row['id']!r} stands twice, so its score cannot be told.")
        return matches[0] if matches else None
