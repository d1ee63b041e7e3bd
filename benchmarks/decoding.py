"""Replies of 20 tokens, against stock `generate` on flat GPT-2. The contenders take turns, row by row."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import fmean
from typing import Any

from transformers import GPT2Config

from benchmarks import contenders
from benchmarks.contenders import MODES, NEW_TOKENS, Replier
from benchmarks.measure import Table, histories_of, seconds, weight_counts, worker
from dialoflow import DialoFlowTokenizer
from tokenization_dialoflow import MARKERS_PER_UTTERANCE

ROWS = [("greedy", 1), ("greedy", 8), ("sampling", 1), ("sampling", 8), ("beam 5", 1), ("beam 5", 8), ("beam 10", 8)]
Build = Callable[[], dict[str, Replier]]
_repliers: dict[str, Replier] = {}  # Those of this process.


def rows_of(args: Namespace) -> list[tuple[str, int]]:
    return [(mode, size) for mode, size in ROWS if not args.modes or mode in args.modes]


def measured_histories(args: Namespace, even: bool = False) -> list[tuple[Any, int]]:
    """Eight histories and their text tokens: the first, or the first of the most usual length."""
    histories = histories_of(args)
    encoded = DialoFlowTokenizer.from_gpt2(args.model).encode_dialogues(histories)
    room = GPT2Config.from_pretrained(args.model).n_positions - NEW_TOKENS - _markers(args)
    lengths = [sum(map(len, dialogue)) for dialogue in encoded]
    fitting = [(history, length) for history, length in zip(histories, lengths, strict=True) if length <= room]
    if not even:
        return fitting[:8]
    usual = Counter(length for _, length in fitting).most_common(1)[0][0]
    return ([pair for pair in fitting if pair[1] == usual] * 8)[:8]


def _markers(args: Namespace) -> int:
    return MARKERS_PER_UTTERANCE * args.turns + 1


def _load(build: Build, histories: list[Any]) -> list[str]:
    _repliers.update(built := build())
    for reply in built.values():
        reply(histories[:1], do_sample=False, min_new_tokens=2, max_new_tokens=2)
    return list(built)


def _time(name: str, histories: list[Any], mode: str) -> float:
    return 1000 / len(histories) * seconds(partial(_repliers[name], histories, **contenders.settings(mode)))


def race(args: Namespace, builds: Sequence[Build], histories: list[Any]) -> list[dict[str, float]]:
    """For each row, each contender's least milliseconds a reply."""
    with ExitStack() as running:
        running.callback(_repliers.clear)
        calls = [running.enter_context(worker()) for _ in builds]
        named = {
            name: call for call, build in zip(calls, builds, strict=True) for name in call(_load, build, histories)
        }
        table = []
        for mode, size in rows_of(args):
            rounds = [
                {name: call(_time, name, histories[:size], mode) for name, call in named.items()}
                for _ in range(args.repeats)
            ]
            table.append({name: min(times[name] for times in rounds) for name in named})
        return table


def _floor(args: Namespace, prompt_tokens: float, size: int, beams: int) -> float:
    """Milliseconds a reply, if each pass took only the longer of its products and of reading the weights."""
    blocks, head = weight_counts(args)
    reading = (blocks + head) * args.dtype.itemsize / args.bandwidth
    prompt = max(reading, 2 * size * (prompt_tokens * blocks + head) / args.flops)
    return 1000 / size * (prompt + (NEW_TOKENS - 1) * max(reading, 2 * size * beams * (blocks + head) / args.flops))


def run(args: Namespace) -> Table:
    histories, lengths = zip(*measured_histories(args), strict=True)
    with contenders.saved_models(args, engines=False):
        builds = [partial(build, args, args.dtype) for build in (contenders.ours, contenders.stock)]
        results = race(args, builds, list(histories))
    table: Table = [[f"ms a reply to {fmean(lengths):.0f} text tokens", *results[0], "ratio", "of the limit"]]
    for (mode, size), times in zip(rows_of(args), results, strict=True):
        floor = _floor(args, fmean(lengths[:size]) + _markers(args), size, MODES[mode].get("num_beams", 1))
        ratios = f"{times['stock'] / times['ours']:.2f}x", f"{floor / times['ours']:.0%}"
        table.append([f"{mode}, batch {size}", *(f"{time:.0f}" for time in times.values()), *ratios])
    return table
