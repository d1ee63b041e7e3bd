"""Logs with a record a call: find the calls of each conversation. `threads` joins them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from dialoflow.data.conversations.conversation import Conversation, Conversations, numbered, shared_columns
from dialoflow.data.conversations.log import Log, grouped, one_by_one
from dialoflow.data.conversations.ordering import Entry, Timeline
from dialoflow.data.conversations.systems import system_in, versions_apart
from dialoflow.data.conversations.threads import Call, marks_of, outermost, threads
from dialoflow.data.options import ReadOptions, Record, Records

type CallReader = Callable[[Record, ReadOptions], Iterable[Call]]

_GAPS = 4  # How many messages back the call before may have ended, as calls can be missing from a log.


class _Loose(NamedTuple):
    """A call without a session: the digest of all that it holds, and of the histories that it may continue."""

    unit: Hashable
    whole: int
    histories: list[int]


def _calls(records: Records, read: CallReader, options: ReadOptions) -> Iterator[tuple[str, Call | ValueError]]:
    for where, record in records:
        try:
            if not isinstance(record, Mapping):
                raise record if isinstance(record, ValueError) else ValueError(f"{record!r:.40} is no object")
            calls = list(read(record, options))
        except ValueError as error:
            yield where, error
        else:
            yield from ((where, call) for call in calls)


def _conversation_keys(calls: Iterable[Call], options: ReadOptions) -> list[Hashable]:
    """A call belongs to its session, else to its trace's, else to the call that it continues."""
    units: list[Hashable] = []
    leaders: dict[Hashable, Hashable] = {}
    loose: list[_Loose] = []

    def leader(unit: Hashable) -> Hashable:
        while (above := leaders.get(unit, unit)) != unit:
            leaders[unit] = leaders.get(above, above)
            unit = above
        return unit

    def unite(unit: Hashable, other: Hashable) -> None:
        unit, other = sorted((leader(unit), leader(other)), key=_is_session)
        if not _is_session(unit):
            leaders[unit] = other

    for number, call in enumerate(calls):
        system = system_in(call.row, options)
        own = ("trace", system, call.trace) if call.trace else number
        units.append(unit := ("session", system, call.session) if call.session else own)
        for other in (
            own if call.trace else None,
            *(("response", name) for name in (call.response, call.previous) if name),
        ):
            if other:
                unite(other, unit)
        if not call.session and not call.previous and call.request:
            seed = hash((system, str(call.row.get("user") or call.row.get("user_id") or call.row.get("userId"))))
            marks = marks_of([*call.request, *call.reply], options.bot_role, seed)
            histories = [mark.digest for mark in marks if mark.place < len(call.request) - 1]
            loose += [_Loose(unit, mark.digest, histories[::-1][:_GAPS]) for mark in marks[-1:]]
    for later, earlier in _continuations([call for call in loose if not _is_session(leader(call.unit))]):
        unite(later, earlier)
    return [leader(unit) for unit in units]


def _is_session(unit: Hashable) -> bool:
    return isinstance(unit, tuple) and unit[0] == "session"


def _continuations(calls: list[_Loose]) -> Iterator[tuple[Hashable, Hashable]]:
    """Many conversations open alike, so each call is continued once, by the nearest call that can."""
    continued, continuing = set[Hashable](), set[Hashable]()
    for gap in range(_GAPS):
        for order in (calls, calls[::-1]):
            ended: dict[int, list[Hashable]] = {}
            for unit, whole, histories in order:
                waiting = ended.get(histories[gap], []) if gap < len(histories) and unit not in continuing else []
                while waiting and waiting[-1] in continued:
                    waiting.pop()
                if waiting and waiting[-1] != unit:
                    continued.add(waiting[-1])
                    continuing.add(unit)
                    yield unit, waiting.pop()
                ended.setdefault(whole, []).append(unit)


def read_calls(log: Log, read: CallReader, stand_alone: bool = False) -> Conversations:
    """The conversations of a log whose records `read` turns into calls. `stand_alone` saves the first pass."""
    options, quiet = log.options, log.options.uncounted()
    looked_at = (
        call for _, call in _calls(iter(()) if stand_alone else log.again(), read, quiet) if isinstance(call, Call)
    )
    keys = _conversation_keys(looked_at, quiet)
    sizes = Counter(keys)

    def groups(records: Records, options: ReadOptions) -> Iterator[tuple[str, list[Call] | ValueError]]:
        rest = iter(keys)
        calls = _calls(records, read, options)
        return grouped(
            ((where, next(rest, where) if isinstance(call, Call) else None, call) for where, call in calls), sizes
        )

    def all_entries() -> Iterator[list[Entry]]:
        found = (calls for _, calls in groups(log.again(), quiet) if isinstance(calls, list))
        return ([Entry(call.row) for call in calls if call.request] for calls in found)

    sample = [call.row for _, call in _calls((("", row) for row in log.head), read, quiet) if isinstance(call, Call)]
    timeline = Timeline(options, log.calendar, sample, all_entries)
    return one_by_one(groups(log.records, options), lambda calls: _conversations(calls, timeline, options))


def _conversations(group: list[Call], timeline: Timeline, options: ReadOptions) -> list[Conversation]:
    session = next(filter(None, (call.session for call in group)), None)
    if not (calls := outermost(group, options)):
        return []
    found = []
    asked = [call.request[-1].text if call.request else "" for call in calls]
    for indices, named in versions_apart([call.row for call in calls], asked, options):
        order, is_stated = timeline.order([Entry(calls[index].row) for index in indices])
        conversations = []
        for used, messages in threads([calls[indices[at]] for at in order], is_stated, options):
            rows = [call.row for call in used]
            columns = {**shared_columns(rows), **named}
            conversations.append(Conversation(messages, session or used[0].id, columns, timeline.started_at(rows)))
        found += numbered(conversations)
    return found
