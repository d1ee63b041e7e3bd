"""The time to score one more exchange, early and late in a conversation."""

from argparse import Namespace
from functools import partial
from itertools import islice
from statistics import median

from benchmarks.measure import Table, apart, dailydialog, seconds
from dialoflow import FlowScorer

_EXCHANGES = (slice(1, 11), slice(30, 40), slice(490, 500))


def _times(args: Namespace) -> Table:
    scorer = FlowScorer.from_pretrained(args.checkpoint, dtype=args.dtype)
    # Turns of one length, so that only the history differs.
    said = (turn["content"] for turns in dailydialog(args) for turn in turns)
    texts = list(islice((text for text in said if len(text.split()) == 10), 2 * _EXCHANGES[-1].stop))
    live = scorer.live()

    def add(exchange: int) -> None:
        live.add("user", texts[2 * exchange])
        live.add("assistant", texts[2 * exchange + 1])

    added = [seconds(partial(add, exchange)) for exchange in range(len(texts) // 2)]
    again = [seconds(partial(scorer.score, [texts[: 2 * span.stop]]), 3) for span in _EXCHANGES]
    return [
        ["live", *(f"{1000 * median(added[span]):.0f}" for span in _EXCHANGES)],
        ["scoring it all again", *(f"{1000 * time:.0f}" for time in again)],
    ]


def run(args: Namespace) -> Table:
    return [["ms an exchange, at", *(f"{span.start + 1}-{span.stop}" for span in _EXCHANGES)], *apart(_times, args)[0]]
