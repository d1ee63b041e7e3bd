"""Put the rows of a conversation in the order in which they were said, or say why the file leaves that open."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from dialoflow.data.columns import cell_text, name_columns
from dialoflow.data.conversations.roles import side_of
from dialoflow.data.conversations.scales import Scale, columns_of_times, keys_of
from dialoflow.data.conversations.times import Calendar, as_number, looks_like_a_time
from dialoflow.data.options import ReadOptions, Record, find_column

_FLAGS = "pass --row-order oldest-first or newest-first, or name another column with --order-column"
_CLEAR_MAJORITY = 4
_SERIALS = ("index", "idx", "order", "line", "number", "no", "nr")


class Entry(NamedTuple):
    row: Record
    speaker: str = ""


def _sorted(keys: Sequence[float | None], order: Iterable[int]) -> list[int]:
    return sorted(order, key=lambda index: keys[index] or 0)


def _naturalness(entries: Sequence[Entry], order: Sequence[int]) -> tuple[int, bool]:
    """How often the speaker changes, and whether the user opens."""
    speakers = [entries[index].speaker for index in order]
    return sum(one != other for one, other in pairwise(speakers)), side_of(speakers[0]) == "user"


class Timeline:
    """Orders the conversations of one file. It reads them all, once, only if one of them cannot tell by itself."""

    def __init__(
        self,
        options: ReadOptions,
        calendar: Calendar,
        sample: Sequence[Record] = (),
        conversations: Callable[[], Iterable[Sequence[Entry]]] = tuple,
    ) -> None:
        self.options, self.calendar, self.conversations = options, calendar, conversations
        self.dated = columns_of_times(sample, options)

    def _time_values(self, rows: Sequence[Record]) -> Iterator[tuple[str, list[object]]]:
        timed = next((row for row in rows if name_columns(row, self.options).times), rows[0])
        names = list(dict.fromkeys(chain(name_columns(timed, self.options).times, self.dated)))
        day, clock = find_column(names, "date", ()), find_column(names, "time", ())
        if day and clock and ":" in str(timed[clock]) and not looks_like_a_time(timed[clock]):
            days = [cell_text(row.get(day)).removesuffix("T00:00:00") for row in rows]
            yield (
                f"{day} and {clock}",
                [f"{on} {row[clock]}" if on and row.get(clock) else None for on, row in zip(days, rows, strict=True)],
            )
            names = [name for name in names if name not in (day, clock)]
        yield from ((name, [row.get(name) for row in rows]) for name in names)

    def _time_scale(self, column: str, values: list[object]) -> Scale:
        try:
            moments, *others = self.calendar.readings(values)
        except ValueError as error:
            raise ValueError(f"in {column!r}, {error}; {_FLAGS}") from None
        keys, rows = keys_of(moments), range(len(values))
        if others and _sorted(keys, rows) != _sorted(keys_of(others[0]), rows):
            raise ValueError(
                f"its order depends on whether {values[0]!r} has the day or the month first; pass --date-order"
            )
        return Scale(column, keys, moments)

    def _scales(self, rows: Sequence[Record]) -> Iterator[Scale]:
        chosen = self.options.order_column
        turn = find_column(rows[0], chosen, ()) if chosen else name_columns(rows[0], self.options).turn
        if chosen and turn is None:
            raise ValueError(f"no column {chosen!r} in it (--order-column)")
        if turn:
            values = [row.get(turn) for row in rows]
            keys = [as_number(cell_text(value).lower().removeprefix("turn").lstrip("t_ ")) for value in values]
            if all(key is not None or not cell_text(value) for key, value in zip(keys, values, strict=True)):
                yield Scale(turn, keys)
            elif chosen:
                yield self._time_scale(turn, values)
        if not chosen:
            yield from (self._time_scale(*column) for column in self._time_values(rows))

    def _serials(self, rows: Sequence[Record]) -> Iterator[Scale]:
        """These may only count the file's rows, so they never overrule another column."""
        for column in (name_columns(rows[0], self.options).message_id, find_column(rows[0], None, _SERIALS)):
            if column:
                yield Scale(column, [as_number(row.get(column)) for row in rows])

    def _main_scale(self, rows: Sequence[Record]) -> Scale | None:
        """The first column that varies, or else the last that is filled. One that may hold durations comes last."""
        fallback = None
        for scale in self._scales(rows):
            if len(set(scale.known)) > 1 and not scale.may_be_durations:
                return scale
            if scale.known and not (fallback and len(set(fallback.known)) > 1):
                fallback = scale
        return fallback

    @cached_property
    def _survey(self) -> Counter[str]:
        votes: Counter[str] = Counter()
        for entries in self.conversations():
            with suppress(ValueError):
                if len(entries) < 2 or (scale := self._main_scale([entry.row for entry in entries])) is None:
                    continue
                steps, rows = scale.steps(), range(len(entries))
                votes[
                    "mixed"
                    if steps["up"] and steps["down"]
                    else "up"
                    if steps["up"]
                    else "down"
                    if steps["down"]
                    else "tied"
                ] += 1
                first, last = (side_of(entries[end].speaker, self.options.bot_role) for end in (0, -1))
                votes["reads forwards"] += first != "assistant" or last == "assistant"
                kept = _naturalness(entries, _sorted(scale.keys, rows))
                turned = _naturalness(entries, _sorted(scale.keys, reversed(rows)))
                votes["changes gained by keeping ties"] += kept[0] - turned[0]
                votes["openings gained by keeping ties"] += kept[1] - turned[1]
                votes["changes gained by sorting"] += kept[0] - _naturalness(entries, rows)[0]
        return votes

    def order(self, entries: Sequence[Entry]) -> tuple[list[int], bool]:
        """The entries' indices, oldest first, and whether anything but the file's own order says so."""
        indices = list(range(len(entries)))
        if self.options.row_order:
            self.options.note("order", f"{self.options.row_order}, as --row-order says")
            return (indices if self.options.row_order == "oldest-first" else indices[::-1]), True
        rows = [entry.row for entry in entries]
        scale = self._main_scale(rows) if len(rows) > 1 else None
        if scale and scale.may_be_durations:
            self._check_durations(scale)
            self.options.note("order", f"as in the file; {scale.column!r} holds no dates")
            return indices, False
        if scale is None or len(set(scale.known)) < 2:
            falling = (serial for serial in self._serials(rows) if serial.steps()["down"] == len(rows) - 1 > 0)
            scale = next(falling, scale)
        if scale is None:
            self.options.note("order", "as in the file")
            return indices, False
        order = self._order_by(scale, entries)
        how = "oldest first" if order == indices else "newest first" if order == indices[::-1] else "sorted"
        self.options.note("order", f"by {scale.column!r}, {how}")
        return order, len(set(scale.known)) > 1

    def _check_durations(self, scale: Scale) -> None:
        """Offsets from the start rise. Durations go up and down, and sorting by them only jumbles the speakers."""
        if scale.steps()["down"] and None not in scale.keys:
            votes = self._survey
            if not (votes["up"] or votes["mixed"]) or votes["changes gained by sorting"] > 0:
                raise ValueError(
                    f"{scale.column!r} may be a duration or the time since the start; pass --row-order oldest-first "
                    f"for the first, or --order-column {scale.column} for the second"
                )

    def _order_by(self, scale: Scale, entries: Sequence[Entry]) -> list[int]:
        indices, steps = list(range(len(entries))), scale.steps()
        if None in scale.keys and steps["down"]:
            gap = scale.keys.index(None) + 1
            raise ValueError(f"its messages are out of order, and message {gap} has no usable {scale.column!r}")
        if None in scale.keys and not steps:
            return indices
        if steps and len(set(scale.keys)) < len(entries) and (order := self._by_a_finer_column(scale, entries)):
            return order
        if steps["up"] and steps["down"]:
            return self._shuffled(scale, entries)
        if steps["up"] or (not steps["down"] and not self._runs_backwards(scale, entries)):
            return indices
        kept = _sorted(scale.keys, indices)
        if steps["back"] or kept == indices[::-1]:
            return indices[::-1]
        # Sorting by time, newest first, may have left the rows of one minute as they were.
        gains = self._survey["changes gained by keeping ties"], self._survey["openings gained by keeping ties"]
        return kept if gains > (0, 0) else indices[::-1]

    def _by_a_finer_column(self, scale: Scale, entries: Sequence[Entry]) -> list[int] | None:
        rows = [entry.row for entry in entries]
        with suppress(ValueError):
            for finer in chain(self._serials(rows), self._scales(rows)):
                if len(set(finer.known)) == len(rows) and not finer.may_be_durations:
                    order = _sorted(finer.keys, range(len(rows)))
                    if _sorted(scale.keys, order) == order:
                        return order
        return None

    def _runs_backwards(self, scale: Scale, entries: Sequence[Entry]) -> bool:
        """For a conversation whose own times do not tell."""
        votes = self._survey
        if votes["up"] > votes["down"] * _CLEAR_MAJORITY or votes["down"] > votes["up"] * _CLEAR_MAJORITY:
            return votes["down"] > votes["up"]
        if scale.steps()["back"] and (side_of(entries[0].speaker) != "user" or scale.known[0] < scale.known[-1]):
            raise ValueError(f"its times in {scale.column!r} may span a change of the clocks; {_FLAGS}")
        is_mixed = votes["up"] or votes["down"] or votes["mixed"]
        if side_of(entries[0].speaker, self.options.bot_role) == "assistant" and (
            is_mixed or not votes["reads forwards"]
        ):
            raise ValueError(f"its messages all have one {scale.column!r}, and the bot's stands first; {_FLAGS}")
        return False

    def _shuffled(self, scale: Scale, entries: Sequence[Entry]) -> list[int]:
        steps, indices = scale.steps(), range(len(entries))
        if steps["back"]:
            raise ValueError(f"its times in {scale.column!r} are out of order at a change of the clocks; {_FLAGS}")
        order = _sorted(scale.keys, indices if steps["up"] >= steps["down"] else reversed(indices))
        ties = [list(tie) for _, tie in groupby(order, scale.keys.__getitem__)]
        scattered = [tie for tie in ties if max(tie) - min(tie) >= len(tie)]
        if not scale.moments and any(len({entries[index].speaker for index in tie}) < len(tie) for tie in scattered):
            raise ValueError(
                f"its {scale.column!r} starts again, so the id stands for two conversations; "
                "name the column that tells them apart with --system-column, or another --id-column"
            )
        asking_first = [
            index for tie in ties for index in sorted(tie, key=lambda at: side_of(entries[at].speaker) != "user")
        ]
        if _naturalness(entries, asking_first) == (len(entries) - 1, True):
            return asking_first
        if scattered:
            raise ValueError(f"its rows are out of order, and some have the same {scale.column!r}; {_FLAGS}")
        return order

    def is_newest_first(self, rows: Sequence[Record]) -> bool:
        """For a list within a record, whose own order holds unless its times run backwards throughout."""
        if self.options.row_order or not rows:
            return self.options.row_order == "newest-first"
        with suppress(ValueError):
            if (scale := self._main_scale(rows)) and not scale.may_be_durations and (steps := scale.steps())["down"]:
                self.options.note("order", f"by {scale.column!r}, {'as listed' if steps['up'] else 'newest first'}")
                return not steps["up"]
        return False

    def started_at(self, rows: Iterable[Record]) -> str | None:
        """The first date of rows that are in order."""
        for row in rows:
            values = [value for _, (value,) in self._time_values([row]) if cell_text(value)]
            if values:
                return next(filter(None, map(self.calendar.iso, values)), None)
        return None
