"""A row an exchange: what the user said and what the bot answered, such as `question` and `answer`."""

from collections.abc import Iterator

from dialoflow.data.columns import cell_text, name_columns
from dialoflow.data.conversations.api_calls import answer
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.conversation import Conversations
from dialoflow.data.conversations.log import Format, Log
from dialoflow.data.conversations.messages import Message, calls_a_tool
from dialoflow.data.conversations.payloads import request_messages
from dialoflow.data.conversations.threads import Call
from dialoflow.data.options import DialogueError, ReadOptions, Record, plain_name


def _calls(row: Record, options: ReadOptions) -> Iterator[Call]:
    columns = name_columns(row, options)
    if columns.user is None:
        raise ValueError(f"no question among its columns ({', '.join(row)}); name it with --user-column")
    if not cell_text(row[columns.user]) and not cell_text(row.get(columns.reply or "")):
        options.left_out["rows without any text"] += 1
        return
    session = cell_text(row.get(columns.id or ""))
    if options.id_column and not session:
        raise ValueError(f"no {options.id_column!r} in it")
    request = request_messages("" if row[columns.user] is None else row[columns.user], options)
    if request is None:
        raise ValueError(f"no message is known in its {columns.user!r}: {row[columns.user]!r:.60}")
    if plain_name(columns.user) == "input" and isinstance(row.get("instruction"), str):  # Alpaca
        request.insert(0, Message("user", row["instruction"]))
    reply = answer(request, row.get(columns.reply or ""), options)
    if calls_a_tool(row):
        options.left_out["tool calls and results"] += 1
        reply = [message._replace(extra="tool") for message in reply]
    others = {name: value for name, value in row.items() if name not in (columns.user, columns.reply, columns.id)}
    yield Call(request, reply, others, session=session or None)


def _applies(log: Log) -> bool:
    options = log.options
    columns = name_columns(dict.fromkeys(name for row in log.head for name in row), options)
    if not (columns.user and columns.reply) or options.messages_column:
        return False
    # Beside a question, a `context` is what was retrieved for it.
    is_retrieved = plain_name(columns.dialogue) == "context" and plain_name(columns.user) not in ("prompt", "user")
    return columns.dialogue in (None, columns.user, columns.id) or is_retrieved or bool(options.user_column)


def _read(log: Log) -> Conversations:
    columns = name_columns(log.first, log.options)
    ids = {cell_text(row.get(columns.id or "")) for row in log.head}
    turns = {cell_text(row.get(columns.turn or "")) for row in log.head}
    if len(turns) > 1 and not columns.session and (not columns.id or len(ids) == len(log.head)):
        where, _ = next(log.records)
        raise DialogueError(f"{where}: it has a {columns.turn!r}, but no conversation id; name that with --id-column.")
    return read_calls(log, _calls, stand_alone=columns.id is None)


FORMAT = Format("a row an exchange", _applies, _read)
