"""Conversations with texts, results and vectors, for tests of the reports that need no model."""

from datetime import datetime, timedelta

import numpy
from made_up_results import result
from support import as_messages

from dialoflow.analysis.comparison import compare
from dialoflow.data.turns import content_digest
from dialoflow.models.reading import Reading
from dialoflow.reports.conversations import results_of, with_transcript
from dialoflow.reports.reporter import Reporter

SIZE = 60
INTENTS = ("refund", "booking", "billing")


def conversation(identifier, system, texts, quality=0.5, findings=(), columns=None, by=(), **fields):
    """`findings` are those of the last reply."""
    messages = as_messages(texts)
    replies = [()] * (len(texts) // 2 - 1) + [findings] * (len(texts) > 1)
    fields |= {"id": identifier, "system": system, "content": content_digest(messages)}
    found = result(quality, replies, similarities=[0.25] * len(texts), **fields)
    reading = Reading(list(texts), [], [], *numpy.random.default_rng(len(texts)).normal(size=(2, len(texts), 8)))
    return with_transcript(found, {"id": identifier, "messages": messages, **(columns or {})}, by, reading)


def release(name, broken=False, by=()):
    """A conversation every 4 hours from 1 March 2026. If `broken`, the last reply of each about a refund is empty."""
    conversations = []
    for number in range(SIZE):
        intent = INTENTS[number % 3]
        fails = broken and intent == "refund"
        texts = [f"Question {number}", f"Answer of {name}", f"And the parcel{number}?", "" if fails else "On its way."]
        started = datetime(2026, 3, 1) + timedelta(hours=4 * number)
        columns = {"intent": intent, "meta": {"seconds": (7 * number) % SIZE}, "started_at": started.isoformat()}
        quality = 0.6001 + number / 200 - 0.5 * fails
        conversations.append(conversation(f"c{number}", name, texts, quality, ["empty"] * fails, columns, by))
    return conversations


def write_comparison(old, new, names=("old", "new"), paired=False, **outputs):
    comparison = compare(results_of(old), results_of(new), paired)
    return Reporter(**outputs).write(dict(zip(names, (old, new), strict=True)), comparison)
