"""Preparing a generated Pushshift dump, at two sizes."""

import json
import random
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import Table, apart, dailydialog, seconds
from dialoflow.data.reddit.prepare import prepare_reddit
from dialoflow.data.reddit.rules import RedditRules

_OPEN_THREADS = 5000
_OTHER_FIELDS = (
    '"author":"someone","subreddit":"chat","subreddit_id":"t5_6","created_utc":1136073600,"retrieved_on":1473821517,'
    '"controversiality":0,"gilded":0,"edited":false,"stickied":false,"distinguished":null,"author_flair_text":null'
)


def _write_dump(path: Path, count: int, texts: list[str]) -> None:
    """Interleaved threads of about 30 comments, most of which answer an earlier one."""
    generator = random.Random(0)
    threads = [[f"t3_{number:x}"] for number in range(_OPEN_THREADS)]
    with path.open("w", encoding="utf-8") as file:
        for number in range(_OPEN_THREADS, _OPEN_THREADS + count):
            thread = generator.choice(threads)
            if generator.random() < 1 / 30:
                thread[:] = [f"t3_{number:x}"]
            links = f'"id":"{number:x}","link_id":"{thread[0]}","parent_id":"{generator.choice(thread)}"'
            file.write(f'{{{links},"score":{number % 7},"body":{generator.choice(texts)},{_OTHER_FIELDS}}}\n')
            thread.append(f"t1_{number:x}")


def _prepare(dump: Path, output: Path) -> float:
    return seconds(lambda: prepare_reddit([str(dump)], str(output), RedditRules()))


def run(args: Namespace) -> Table:
    texts = [json.dumps(message["content"]) for messages in dailydialog(args) for message in messages]
    table: Table = [["reddit", "seconds", "comments/s", "peak GB"]]
    for count in (args.comments // 10, args.comments):
        with TemporaryDirectory() as folder:
            _write_dump(Path(folder, "dump"), count, texts)
            time, memory = apart(_prepare, Path(folder, "dump"), Path(folder, "out"))
        table.append([f"{count:,} comments", f"{time:.1f}", f"{count / time:,.0f}", f"{memory:.1f}"])
    return table
