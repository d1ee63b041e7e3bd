"""Short ways to write logs, and to state what must be read from them."""

from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions


def rows_of(path, **options):
    return list(read_dialogues(path, ReadOptions(**options)))


def said(path, **options):
    """Each dialogue as one string, such as `Hi|>Hello`: `>` opens a turn of the bot."""
    return [
        "|".join(">" * (turn["role"] == "assistant") + turn["content"] for turn in row["messages"])
        for row in rows_of(path, **options)
    ]


def chat(text):
    """The messages that `said` would show as this string."""
    return [
        {"role": "assistant" if part.startswith(">") else "user", "content": part.removeprefix(">")}
        for part in text.split("|")
    ]
