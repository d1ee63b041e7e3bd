"""The time to the first token, early and late in a chat."""

from argparse import Namespace
from statistics import median
from typing import Any

from benchmarks.measure import Table, apart, dailydialog, dialoflow_model, now
from dialoflow import Chat
from dialoflow.runtime.precision import narrow_for_replies

TURNS = 41


class _Clock:
    """A streamer, which gets the prompt and then each token."""

    def __init__(self) -> None:
        self.times = [now()]

    def put(self, tokens: Any) -> None:
        self.times.append(now())

    def end(self) -> None:
        pass


def _waits(args: Namespace) -> tuple[list[float], int]:
    model, tokenizer = dialoflow_model(args)
    chat = Chat(narrow_for_replies(model, args.dtype), tokenizer, do_sample=False, min_new_tokens=8, max_new_tokens=8)
    texts = [messages[0]["content"] for messages in dailydialog(args)]
    waits = []
    for text in [text for text, ids in zip(texts, tokenizer.encode_texts(texts), strict=True) if len(ids) == 8][:TURNS]:
        chat.reply(text, clock := _Clock())
        waits.append(1000 * (clock.times[2] - clock.times[0]))
    return waits, len(tokenizer.apply_chat_template(chat.messages)["input_ids"])


def run(args: Namespace) -> Table:
    (waits, tokens), _ = apart(_waits, args)
    early, late = median(waits[1:4]), median(waits[-3:])
    return [
        ["chat", "turns 2-4", f"turns 39-41 ({tokens} tokens)", "ratio"],
        ["ms to the first token", f"{early:.0f}", f"{late:.0f}", f"{late / early:.2f}x"],
    ]
