"""The records that a format reads, and what a format is."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from dialoflow.data.columns import name_columns
from dialoflow.data.conversations.conversation import Conversation, Conversations
from dialoflow.data.conversations.times import Calendar, looks_like_a_time
from dialoflow.data.options import ReadOptions, Record, Records

HEAD_RECORDS = 100


class Log:
    """Records of one kind. `records` streams them once, and `again` as often as asked, counting nothing."""

    def __init__(self, read: Callable[[ReadOptions], Records], options: ReadOptions) -> None:
        self._read, self.options = read, options
        rest = read(options)
        head = list(islice(rest, HEAD_RECORDS))
        self.records: Records = chain(head, rest)
        self.head: list[Record] = [record for _, record in head if isinstance(record, Mapping)]
        self.first: Record = self.head[0] if self.head else {}
        self._whole = head if len(head) < HEAD_RECORDS else None
        self.calendar = Calendar(options, self._times)

    def again(self) -> Records:
        return self._read(self.options.uncounted()) if self._whole is None else iter(self._whole)

    def _times(self) -> Iterator[object]:
        for _, record in self.again():
            if isinstance(record, Mapping):
                columns = name_columns(record, self.options)
                inner = record.get(columns.dialogue or "")
                for row in (
                    record,
                    *(item for item in (inner if isinstance(inner, list) else ()) if isinstance(item, Mapping)),
                ):
                    named = name_columns(row, self.options)
                    texts = (named.text, named.user, named.reply)
                    yield from (
                        value
                        for name, value in row.items()
                        if name in named.times or (name not in texts and looks_like_a_time(value))
                    )
                if isinstance(inner, str):  # A transcript
                    yield from (line[:24] for line in inner.split("\n") if looks_like_a_time(line[:40]))


class Format(NamedTuple):
    name: str
    applies: Callable[[Log], bool]
    read: Callable[[Log], Conversations]


def one_by_one(records: Iterable[tuple[str, Any]], read: Callable[[Any], list[Conversation]]) -> Conversations:
    """The conversations in each record, or its error."""
    for where, record in records:
        try:
            if isinstance(record, ValueError):
                raise record
            conversations = read(record)
        except ValueError as error:
            yield where, error
        else:
            yield from ((where, conversation) for conversation in conversations)


def grouped[Item](
    items: Iterable[tuple[str, Hashable, Item | ValueError]], sizes: Mapping[Any, int]
) -> Iterator[tuple[str, list[Item] | ValueError]]:
    """Items of one key together, in the order of their first. A group goes out once it has its size."""
    waiting: OrderedDict[Hashable, tuple[str, list[Item]]] = OrderedDict()
    for where, key, item in items:
        if isinstance(item, ValueError):
            yield where, item
            continue
        waiting.setdefault(key, (where, []))[1].append(item)
        while waiting and len(waiting[oldest := next(iter(waiting))][1]) >= sizes.get(oldest, 0):
            yield waiting.pop(oldest)
    yield from waiting.values()


def expect[Kind](value: object, kind: type[Kind], name: str) -> Kind:
    """A field of an export, which is empty where it is missing."""
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"its {name} is {value!r:.40}, not {'a list' if kind is list else 'an object'}")
    return kind() if value is None else value
