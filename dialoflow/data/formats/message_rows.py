"""A row a message. A first pass counts each conversation's rows, so that they may interleave and still stream."""

from collections import Counter
from collections.abc import Iterator, Mapping

from dialoflow.data.columns import cell_text, name_columns
from dialoflow.data.conversations.conversation import Conversation, Conversations, numbered, shared_columns
from dialoflow.data.conversations.log import Format, Log, grouped, one_by_one
from dialoflow.data.conversations.messages import find_speaker_key, read_message, speaker_in, unwrapped
from dialoflow.data.conversations.ordering import Entry, Timeline
from dialoflow.data.conversations.roles import side_of
from dialoflow.data.conversations.systems import system_in, versions_apart
from dialoflow.data.conversations.trees import row_branches
from dialoflow.data.options import DialogueError, Record, Records


def _applies(log: Log) -> bool:
    options, head = log.options, [unwrapped(row) for row in log.head]
    if not head or options.messages_column or options.user_column:
        return False
    columns = name_columns(head[0], options)
    holds_dialogue = isinstance(head[0].get(columns.dialogue or ""), list) and columns.dialogue != columns.text
    if not columns.text or holds_dialogue:
        return False
    key = find_speaker_key(head, options)
    speakers = {speaker_in(row, key) for row in head if key}
    has_bot = any(side_of(speaker, options.bot_role) == "assistant" for speaker in speakers)
    is_exchange = columns.user == columns.text and not has_bot and any(row.get(columns.reply or "") for row in head)
    return not is_exchange and bool(columns.speaker or len(speakers) > 1)


class _Reader:
    def __init__(self, log: Log) -> None:
        self.log, self.options = log, log.options
        head = [unwrapped(row) for row in log.head]
        self.speaker = find_speaker_key(head, log.options) or ""
        self.timeline = Timeline(log.options, log.calendar, head, self._all_entries)
        self.parents: dict[str, str] = {}
        self.sizes: Counter[tuple[str, str]] = Counter()
        self.systems: dict[str, list[str]] = {}
        self._count()

    def _rows(self, records: Records) -> Records:
        return ((where, unwrapped(row) if isinstance(row, Mapping) else row) for where, row in records)

    def _id(self, row: Record) -> str:
        """Where messages only name their parents, a conversation goes by its first message."""
        name = cell_text(
            row.get(name_columns(row, self.options).id or name_columns(row, self.options).message_id or "")
        )
        path: dict[str, None] = {}
        while (parent := self.parents.get(name)) and parent in self.parents and name not in path:
            path[name], name = None, parent
        self.parents |= {below: name for below in path if below != name}
        return name if self.parents or name_columns(row, self.options).id else ""

    def _count(self) -> None:
        named = [name_columns(row, self.options) for row in self.log.head]
        tree = next(
            (columns for columns in named if columns.parent and columns.message_id and not columns.session), None
        )
        if tree and tree.id in (None, tree.message_id):
            rows = (row for _, row in self._rows(self.log.again()) if isinstance(row, Mapping))
            self.parents = {
                cell_text(row.get(tree.message_id)): cell_text(row.get(tree.parent)).removesuffix(".0") for row in rows
            }
        counts, speakers, where = Counter[tuple[str, str]](), set[str](), ""
        for where, row in self._rows(self.log.again()):  # noqa: B007
            if isinstance(row, Mapping):
                counts[self._id(row), system_in(row, self.options)] += 1
                if len(speakers) < 2:
                    speakers.add(speaker_in(row, self.speaker))
        if len({name for name, _ in counts}) == counts.total() > 2 and len(speakers) > 1 and not self.options.id_column:
            raise DialogueError(
                f"{where}: no id so far stands on two messages; name the conversation's with --id-column."
            )
        for name, system in counts:
            if system:
                self.systems.setdefault(name, []).append(system)
        for (name, system), count in counts.items():
            self.sizes[self._key(name, system)] += count

    def _key(self, name: str, system: str) -> tuple[str, str]:
        """A system may be named on the bot's rows alone."""
        return name, system if len(self.systems.get(name, ())) > 1 else ""

    def _keyed(self, records: Records) -> Iterator[tuple[str, tuple[str, str], Record | ValueError]]:
        for where, row in self._rows(records):
            if not isinstance(row, Mapping):
                yield where, ("", ""), row if isinstance(row, ValueError) else ValueError(f"{row!r:.40} is no message")
                continue
            name, system = key = self._key(self._id(row), system_in(row, self.options))
            if not name:
                row = ValueError("the message has no conversation id; fill it in, or name its column with --id-column")
            elif not system and len(systems := self.systems.get(name, ())) > 1:
                row = ValueError(
                    f"the id {name!r} stands under {' and '.join(systems[:2])}, and this message names neither"
                )
            yield where, key, row

    def _entries(self, rows: list[Record]) -> list[Entry]:
        return [Entry(row, speaker_in(row, self.speaker)) for row in rows]

    def _all_entries(self) -> Iterator[list[Entry]]:
        groups = grouped(self._keyed(self.log.again()), self.sizes)
        return (self._entries(rows) for _, rows in groups if isinstance(rows, list))

    def _conversations(self, group: list[Record]) -> list[Conversation]:
        messages = []
        for number, row in enumerate(group, 1):
            try:
                messages.append([message] if (message := read_message(row, self.speaker, self.options)) else [])
            except ValueError as error:
                raise ValueError(f"message {number} {error}") from error
            if message and not message.speaker:
                raise ValueError(f"message {number} has no speaker")
        columns = name_columns(group[0], self.options)
        structure = (columns.id, self.speaker, columns.text, columns.turn or next(iter(columns.times), None))
        found = []
        for indices, named in versions_apart(group, [said[0].text if said else "" for said in messages], self.options):
            rows, said = [group[index] for index in indices], [messages[index] for index in indices]
            paths = row_branches(rows, said, None, self.options) or [self.timeline.order(self._entries(rows))[0]]
            found += numbered(
                [
                    Conversation(
                        [message for index in path for message in said[index]],
                        self._id(rows[0]),
                        {**shared_columns([rows[index] for index in path], structure), **named},
                        self.timeline.started_at(rows[index] for index in path),
                    )
                    for path in paths
                ]
            )
        return found

    def read(self) -> Conversations:
        return one_by_one(grouped(self._keyed(self.log.records), self.sizes), self._conversations)


FORMAT = Format("a row a message", _applies, read=lambda log: _Reader(log).read())
