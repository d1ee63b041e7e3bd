"""Reddit comment trees to dialogues, root to leaf, in bounded memory.

DuckDB cleans the comments and spreads them by thread over buckets on disk. Each bucket becomes one shard.
"""

import glob
import json
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypedDict

import duckdb
import numpy
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from numpy.typing import NDArray
from tqdm import tqdm

from dialoflow.data.options import DialogueError, ReadOptions
from dialoflow.data.reddit.dumps import TRUNCATED, comment_tables
from dialoflow.data.reddit.markup import plain_texts
from dialoflow.data.reddit.rules import ANY_TURN_RULES, CHAIN_RULES, COMMENT_RULES, REPLY_RULES, TEXT_SQL, RedditRules
from dialoflow.data.turns import ROLES
from dialoflow.runtime.files import new_folder

BUCKET_COMMENTS = 400_000
# Of the machine's memory. The rest is for what DuckDB does not count: a 2 GiB zstd window, blocks and shards.
MEMORY_LIMIT = "50%"
_DIALOGUES_A_WRITE = 20_000

type _Integers = NDArray[numpy.int64]


class RedditReport(TypedDict):
    comments: int
    bad_records: int
    truncated_dumps: int
    dropped_comments: dict[str, int]  # By rule.
    chains: int
    chains_that_start_below_a_missing_comment: int
    dropped_chains: dict[str, int]
    dialogues: dict[str, int]  # By split.
    rules: dict[str, object]


def prepare_reddit(
    dumps: Sequence[str],
    output: str,
    rules: RedditRules,
    validation_share: float = 0.01,
    skip_bad_records: bool = False,
    memory_limit: str | None = None,
) -> RedditReport:
    """Write `train/` and `validation/` shards and `_report.json`, which this also returns."""
    if not 0 <= validation_share < 1:
        raise ValueError(f"The validation share must be at least 0 and under 1, not {validation_share}.")
    paths = [path for dump in dumps for path in _dump_files(dump)]
    options = ReadOptions(skip_bad_records=skip_bad_records)
    counts: Counter[str] = Counter()
    with new_folder(output) as folder, TemporaryDirectory(dir=folder) as scratch:
        with _connect(scratch, memory_limit or MEMORY_LIMIT) as database:
            with tqdm(unit=" comments", unit_scale=True, disable=None) as progress:
                for table in _one_ahead(_comments(paths, rules, options)):
                    _stage(database, table, rules, counts)
                    progress.update(len(table))
            if not counts["comments"]:
                raise DialogueError(f"{', '.join(dumps)}: there are no comments in it")
            for number, bucket in enumerate(_buckets(database, scratch)):
                _write_shard(_read_bucket(bucket, counts), folder, number, rules, validation_share, counts)
        report: RedditReport = {
            "comments": counts["comments"],
            "bad_records": options.left_out["bad records"],
            "truncated_dumps": options.left_out[TRUNCATED],
            "dropped_comments": {name: counts[name] for name in (*COMMENT_RULES, "duplicate", "circular")},
            "chains": counts["chains"],
            "chains_that_start_below_a_missing_comment": counts["orphans"],
            "dropped_chains": {name: counts[name] for name in CHAIN_RULES},
            "dialogues": {name: counts[name] for name in ("train", "validation")},
            "rules": vars(rules)
            | {name: len(getattr(rules, name)) for name in ("blocked_words", "blocked_subreddits")},
        }
        (folder / "_report.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    return report


def _connect(scratch: str, memory_limit: str) -> duckdb.DuckDBPyConnection:
    path = os.path.join(scratch, "comments.duckdb")
    try:
        database = duckdb.connect(path, config={"memory_limit": memory_limit, "temp_directory": scratch})
    except duckdb.ProgrammingError as error:
        raise ValueError(f"The memory limit is {memory_limit!r}. Give a size such as 8GB, or a share: 50%.") from error
    return database.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")


def _dump_files(dump: str) -> list[str]:
    pattern = os.path.join(glob.escape(dump), "*") if os.path.isdir(dump) else dump
    found = [dump] if os.path.isfile(dump) else sorted(filter(os.path.isfile, glob.glob(pattern)))
    if not found:
        raise DialogueError(f"{dump}: no such file")
    return found


def _comments(paths: Sequence[str], rules: RedditRules, options: ReadOptions) -> Iterator[pyarrow.Table]:
    for path in paths:
        for table in comment_tables(path, options):
            yield table.append_column("plain", plain_texts(table["body"], rules.word_limit))


def _one_ahead(tables: Iterator[pyarrow.Table]) -> Iterator[pyarrow.Table]:
    """Unpacking a block and parsing its Markdown take one core, while DuckDB works on the block before it."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, tables, None)
        while (table := coming.result()) is not None:
            coming = reader.submit(next, tables, None)
            yield table


def _stage(database: duckdb.DuckDBPyConnection, table: pyarrow.Table, rules: RedditRules, counts: Counter[str]) -> None:
    """Count each comment under the first rule that it breaks, and store those that break none."""
    conditions = rules.conditions()
    verdict = " ".join(f"WHEN {conditions[name]} THEN '{name}'" for name in COMMENT_RULES)
    flags = ", ".join(f"dropped IS NULL AND {conditions[name]} AS {name}" for name in ANY_TURN_RULES + REPLY_RULES)
    database.register("block", table)
    judged = database.sql(
        f"""
        WITH texts AS MATERIALIZED (SELECT *, {TEXT_SQL} AS text FROM block),
        counted AS (SELECT *, len(string_split(text, ' ')) - (text = '')::INT AS words FROM texts),
        judged AS MATERIALIZED (
            SELECT *, CASE {verdict} WHEN words = 0 THEN 'too_few_words' END AS dropped FROM counted
        )
        SELECT id, parent_id, link_id AS thread, text, words::INT AS words, dropped, {flags} FROM judged
        """,
        params=rules.parameters(),
    ).to_arrow_table()
    database.register("block", judged)
    counts["comments"] += len(table)
    counts.update(
        dict(database.execute("SELECT dropped, count(*) FROM block WHERE dropped NOTNULL GROUP BY 1").fetchall())
    )
    database.execute("CREATE TABLE IF NOT EXISTS comments AS SELECT * EXCLUDE dropped FROM block LIMIT 0")
    database.execute("INSERT INTO comments SELECT * EXCLUDE dropped FROM block WHERE dropped IS NULL")


def _buckets(database: duckdb.DuckDBPyConnection, scratch: str) -> list[Path]:
    count = database.execute("SELECT count(*) FROM comments").fetchall()[0][0] // BUCKET_COMMENTS + 1
    folder = Path(scratch, "buckets")
    database.execute(
        f"COPY (SELECT *, hash(thread) % {count} AS bucket FROM comments) "
        "TO $folder (FORMAT parquet, PARTITION_BY bucket)",
        {"folder": str(folder)},
    )
    return sorted(folder.glob("bucket=*"))


def _read_bucket(bucket: Path, counts: Counter[str]) -> pyarrow.Table:
    """The bucket's comments in a fixed order, each once, with the row of its `parent` or -1."""
    stored = pyarrow.parquet.read_table(bucket, partitioning=None)
    join = pyarrow.compute.binary_join_element_wise
    table = stored.append_column("key", join(stored["thread"], stored["id"], " t1_"))
    table = table.sort_by([("key", "ascending"), ("text", "ascending")])
    keys = table["key"].combine_chunks()
    is_repeat = pyarrow.compute.equal(keys[1:], keys[:-1]).to_numpy(zero_copy_only=False)
    table = table.filter(~numpy.append(False, is_repeat))
    counts["duplicate"] += len(stored) - len(table)
    parents = pyarrow.compute.index_in(join(table["thread"], table["parent_id"], " "), table["key"])
    return table.append_column("parent", parents.fill_null(-1).cast("int64")).combine_chunks()


def _sums_to_root(parents: _Integers, values: _Integers) -> tuple[_Integers, NDArray[numpy.bool_]]:
    """Each comment's values plus those of its ancestors, by pointer doubling; and whether it never reaches a root."""
    sums, above = values.astype(numpy.int64), parents.copy()
    for _ in range(len(parents).bit_length() + 1):
        climbing = numpy.flatnonzero(above >= 0)
        sums[climbing] += sums[above[climbing]]
        above[climbing] = above[above[climbing]]
    return sums, above >= 0


def _write_shard(
    comments: pyarrow.Table, folder: Path, number: int, rules: RedditRules, share: float, counts: Counter[str]
) -> None:
    def column(name: str) -> numpy.ndarray:
        return comments[name].to_numpy(zero_copy_only=False)

    parents = column("parent")
    is_orphan = (parents < 0) & pyarrow.compute.starts_with(comments["parent_id"], "t1_").to_numpy(zero_copy_only=False)
    values = numpy.stack([numpy.ones_like(parents), column("words"), is_orphan, *map(column, ANY_TURN_RULES)], axis=1)
    sums, is_circular = _sums_to_root(parents, values)
    turns, words, orphaned, *faults = sums.T
    alive = ~is_circular
    alive[parents[parents >= 0]] = False  # The leaves remain.
    counts.update(circular=int(is_circular.sum()), chains=int(alive.sum()), orphans=int(orphaned[alive].sum()))
    broken = {"too_few_turns": turns < rules.min_turns, "long_chain": words > rules.max_chain_words}
    broken |= {name: fault > 0 for name, fault in zip(ANY_TURN_RULES, faults, strict=True)}
    broken |= {name: column(name) for name in REPLY_RULES}
    for name in CHAIN_RULES:
        if name not in rules.disabled:
            counts[name] += int((alive & broken[name]).sum())
            alive &= ~broken[name]

    leaves = numpy.random.default_rng(number).permutation(numpy.flatnonzero(alive))  # Neighbours share their start.
    threads = comments["thread"].take(leaves).to_pylist()
    held_out = numpy.array([zlib.crc32(thread.encode()) < share * 2**32 for thread in threads], dtype=bool)
    for split, chosen in (("train", leaves[~held_out]), ("validation", leaves[held_out])):
        counts[split] += len(chosen)
        if len(chosen):
            (folder / split).mkdir(exist_ok=True)
            schema = _dialogues(comments, parents, turns, chosen[:1]).schema
            with pyarrow.parquet.ParquetWriter(folder / split / f"part-{number:05}.parquet", schema) as writer:
                for start in range(0, len(chosen), _DIALOGUES_A_WRITE):
                    writer.write_table(_dialogues(comments, parents, turns, chosen[start : start + _DIALOGUES_A_WRITE]))


def _dialogues(comments: pyarrow.Table, parents: _Integers, turns: _Integers, leaves: _Integers) -> pyarrow.Table:
    offsets = numpy.concatenate([[0], turns[leaves].cumsum()])
    members = numpy.empty(offsets[-1], dtype=numpy.int64)
    places, current = offsets[1:] - 1, leaves
    while len(current):
        members[places] = current
        has_parent = parents[current] >= 0
        places, current = places[has_parent] - 1, parents[current[has_parent]]
    roles = pyarrow.array(ROLES).take((turns[members] - 1) % 2)
    messages = pyarrow.StructArray.from_arrays(
        [roles, comments["text"].take(members).combine_chunks()], ["role", "content"]
    )
    return pyarrow.table(
        {
            "id": comments["id"].take(leaves),
            "messages": pyarrow.ListArray.from_arrays(offsets.astype(numpy.int32), messages),
            "thread": comments["thread"].take(leaves),
        }
    )
