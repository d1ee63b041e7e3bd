"""The work of `dialoflow correlate`: bring scores and ratings together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from dialoflow.analysis.agreement import CHUNK_DIALOGUES, Agreement, Rated, RatedLog, ReadAndScore, agreement
from dialoflow.analysis.metrics import direction, metrics_of
from dialoflow.analysis.saved_scores import SavedScores
from dialoflow.data.ratings import number_in
from dialoflow.data.records import Dialogue


def _half(log: RatedLog, half: str | None) -> Iterator[tuple[Dialogue, Rated]]:
    """A copy goes where its dialogue first went, so that the halves share none."""
    counts: Counter[str] = Counter()
    halves: dict[str, str] = {}
    for row, item in log:
        own = ("even", "odd")[counts[item.system] % 2]
        counts[item.system] += 1
        if half in (None, halves.setdefault(item.content, own)):
            yield row, item


def correlate(
    log: RatedLog,
    read_and_score: ReadAndScore | None = None,
    score_files: Sequence[str] = (),
    score_columns: Mapping[str, int | None] | None = None,
    half: str | None = None,
) -> Agreement:
    """Agreement with the ratings of a scorer, of saved results and of columns, on the dialogues that all cover.

    `score_columns` gives each column's sign, or None for that of the metric of its name. `half` keeps the `even` or
    `odd` rated dialogues of each system, counting from 0. What is left out is counted in the log's options.
    """
    columns = {name: sign or direction(name) for name, sign in (score_columns or {}).items()}
    signs, files = dict(columns), [SavedScores(path) for path in score_files]
    signatures: dict[str, None] = {}
    items: list[Rated] = []
    for chunk in batched(_half(log, half), CHUNK_DIALOGUES, strict=False):
        fresh = read_and_score([row for row, _ in chunk]) if read_and_score else [(None, None)] * len(chunk)
        for (row, item), (_, result) in zip(chunk, fresh, strict=True):
            stored = {name: value for name in columns if (value := number_in(row, name, Counter())) is not None}
            for found in filter(None, [*(file.result_of(row, item, log) for file in files), result]):
                values = {name: value for name, value in metrics_of(found).items() if value is not None}
                if twice := values.keys() & stored.keys():
                    raise ValueError(f"Two of the sources give a {min(twice)}. Correlate them one at a time.")
                stored |= values
                signs |= {name: direction(name) for name in values}
                signatures[found["signature"]] = None
            item.scores = stored | {name: value for name, value in item.scores.items() if name not in columns}
            items.append(item)
    complete = [item for item in items if signs and signs.keys() <= item.scores.keys()]
    log.options.left_out["rated dialogues without a score"] += len(items) - len(complete)
    return agreement(complete, signs, "\n".join(signatures))
