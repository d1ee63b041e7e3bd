"""Writing, opening and using the report. The texts are DailyDialog's; scores and vectors are random."""

import random
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy
from playwright.sync_api import Browser

from benchmarks.browser import chromium
from dialoflow.analysis.comparison import compare
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.data.results import FINDINGS, Result, TurnResult
from dialoflow.data.turns import Turn, content_digest, reply_indices
from dialoflow.models.reading import Reading
from dialoflow.reports.conversations import Conversation, results_of, with_transcript
from dialoflow.reports.reporter import Reporter

CONVERSATIONS, WIDTH, REPEATS = 10_000, 384, 3
_STEPS = {
    "list all": "view=conversations",
    "filter": "view=conversations&finding=empty&column:intent=intent-3",
    "first search": "view=conversations&search=weather",
    "next search": "view=conversations&search=coffee",
    "sort": "view=conversations&sort=newest",
    "open a pair": "view=conversations&sort=newest&open=new/77",
    "back to the overview": "",
}
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
_TIME_A_STEP = f"""async hash => {{
    const start = performance.now();
    await new Promise(done => {{ addEventListener("hashchange", done, {{once: true}}); location.hash = hash; }});
    return await {_PAINTED} - start;
}}"""


def _side(system: str, dialogues: Sequence[list[Turn]], count: int) -> Iterator[Conversation]:
    chance, vectors = random.Random(system), numpy.random.default_rng(0)
    for number in range(count):
        turns = dialogues[number % len(dialogues)]
        replies: list[TurnResult] = [
            {"index": at, "quality": chance.random(), "findings": [name for name in FINDINGS if chance.random() < 0.01]}
            for at in reply_indices(turns)
        ]
        similarities = [chance.random() for _ in turns]
        result: Result = {"id": number, "system": system, "signature": "made-up", "reason": None}
        result |= {"content": content_digest(turns), "similarities": similarities, "turns": replies}
        result["quality"] = fmean(reply["quality"] or 0 for reply in replies)
        started = datetime(2026, 1, 1) + timedelta(minutes=9 * number)
        row = {"messages": turns, "intent": f"intent-{number % 9}", "user": number, "started_at": started.isoformat()}
        contexts, predicted = vectors.standard_normal((2, len(turns), WIDTH), numpy.float32)
        reading = Reading([turn["content"] for turn in turns], [], similarities, contexts, predicted)
        yield with_transcript(result, row, (), reading)


def _write(dialogues: Sequence[list[Turn]], path: Path) -> None:
    systems = {name: list(_side(name, dialogues, CONVERSATIONS // 2)) for name in ("old", "new")}
    Reporter(str(path)).write(systems, compare(results_of(systems["old"]), results_of(systems["new"])))


def _milliseconds(browser: Browser, path: Path) -> dict[str, tuple[float, float]]:
    """Each step's time until it is painted, and the CPU time of the page's process, which other load changes less."""
    with browser.new_page() as page:
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")

        def cpu() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

        page.goto(path.as_uri(), timeout=0)
        times = {"open": (page.evaluate(_PAINTED), cpu())}
        for name, address in _STEPS.items():
            before = cpu()
            times[name] = (page.evaluate(_TIME_A_STEP, address), cpu() - before)
        return times


def run(args: Namespace) -> list[list[str]]:
    dialogues = [row["messages"] for row in read_dialogues(args.data_dir / "dailydialog/train.zip", ReadOptions())]
    with TemporaryDirectory() as folder:
        path, start, start_cpu = Path(folder, "report.html"), time.perf_counter(), time.process_time()
        _write(dialogues, path)
        writing = [f"{seconds:.1f} s" for seconds in (time.perf_counter() - start, time.process_time() - start_cpu)]
        table = [[f"{CONVERSATIONS:,} conversations, {path.stat().st_size / 1e6:.0f} MB", "time", "CPU time"]]
        with chromium() as browser:
            runs = [_milliseconds(browser, path) for _ in range(REPEATS)]
    steps = [[name, *(f"{ms:,.0f} ms" for ms in numpy.median([run[name] for run in runs], 0))] for name in runs[0]]
    return [*table, ["write", *writing], *steps]
