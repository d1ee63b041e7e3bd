"""A record a dialogue: a list of strings, messages or exchanges, a tree of messages, or a transcript."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from statistics import fmean
from typing import Any

from dialoflow.data.columns import HISTORY, Columns, cell_text, name_columns
from dialoflow.data.containers.documents import decoded, parse_json
from dialoflow.data.containers.text import END_OF_TURN, END_OF_UTTERANCE, has_speakers
from dialoflow.data.conversations.api_calls import answer, reply_key
from dialoflow.data.conversations.conversation import Conversation, Conversations, numbered
from dialoflow.data.conversations.log import Format, Log, one_by_one
from dialoflow.data.conversations.messages import Message, exchange_keys, plain_messages, read_items, unwrapped
from dialoflow.data.conversations.ordering import Timeline
from dialoflow.data.conversations.payloads import is_message
from dialoflow.data.conversations.roles import SILENT_NAMES, assign_roles, side_of
from dialoflow.data.conversations.transcripts import Transcript, parse_transcript
from dialoflow.data.conversations.trees import row_branches
from dialoflow.data.options import ReadOptions, Record, Records, find_column, plain_name
from dialoflow.data.turns import ROLES

_DSTC9_RATING = "human (overall)"
_CURRENT = ("currentnode", "currentid", "currentmessageid", "currentleafmessageuuid", "currentleafid", "leafid")
_MAX_LITERAL_CHARACTERS = 2**20


def _merged_ratings(records: Records) -> Records:
    """DSTC9 has a record a rating. Adjacent ones of a dialogue become one, with the mean of each number."""

    def dialogue_of(item: tuple[str, Any]) -> object:
        return item[1].get("context") if isinstance(item[1], dict) and _DSTC9_RATING in item[1] else object()

    for _, group in groupby(records, dialogue_of):
        (where, merged), *others = group
        if others:
            ratings = [merged, *(record for _, record in others)]
            merged = {name: value for record in reversed(ratings) for name, value in record.items()}
            for name in merged.keys() - {"id"}:
                if numbers := [record[name] for record in ratings if isinstance(record.get(name), int | float)]:
                    merged[name] = fmean(numbers)
        yield where, merged


def _from_cell(text: str) -> Any:
    """A list in a table's cell is JSON, or as pandas writes it."""
    if text.startswith(("[{'", "['", "[['", "[('")) and len(text) < _MAX_LITERAL_CHARACTERS:
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(text)
    if text.startswith('[{"') and isinstance(error := parse_json(text), ValueError):
        raise error
    return decoded(text)


def _flattened(root: Record) -> list[Record]:
    """A tree whose messages hold their `replies`, as messages that name their parents."""
    nodes = [(root, "")]
    for number, (node, _) in enumerate(nodes):
        below = node.get("replies") or node.get("children") or []
        nodes += [
            (child, str(number)) for child in (below if isinstance(below, list) else ()) if isinstance(child, Mapping)
        ]
    return [{**node, "message_id": str(number), "parent_id": parent} for number, (node, parent) in enumerate(nodes)]


def _located(record: Record, columns: Columns, options: ReadOptions) -> tuple[str | None, Any, str]:
    """The dialogue's column, its value, and the id of the message that was shown last."""
    column = columns.dialogue or ("messages" if "messages" in record else None)
    if column is None and isinstance(record.get("prompt"), Mapping) and "replies" in record["prompt"]:
        column = "prompt"  # OpenAssistant's trees
    holder, value = record, record.get(column or "")
    value = _from_cell(value) if isinstance(value, str) and value[:1] in "[{" else value
    while isinstance(value, Mapping):
        if value.keys() & {"replies", "children"}:
            value = _flattened(value)
        elif inner := (
            "history" if isinstance(value.get("history"), Mapping) else name_columns(value, options).dialogue
        ):
            holder, value = value, value[inner]
        elif all(isinstance(node, Mapping) for node in value.values()):
            value = [{"id": name, **node} for name, node in value.items()]
        else:
            break
    is_tree = isinstance(value, list) and value and isinstance(value[-1], Mapping) and len(value[-1]) > 2
    return column, value, cell_text(holder.get(find_column(holder, None, _CURRENT) or "")) if is_tree else ""


def _from_text(text: str, reply: Any, timeline: Timeline) -> Conversation:
    options = timeline.options
    if END_OF_UTTERANCE in text and not ("\n" in text.strip() and has_speakers(text.split("\n"))):
        texts = text.strip().removesuffix(END_OF_UTTERANCE).split(END_OF_UTTERANCE)
        return Conversation([Message(None, part) for part in texts], is_pre_tokenised=True)
    if END_OF_TURN in text and "\n" not in text:
        return Conversation([Message(None, part) for part in text.split(END_OF_TURN)])
    lines = text.removesuffix("\n").split("\n")
    if isinstance(reply, str) and has_speakers(reply.split("\n")[:1], ":"):
        lines += reply.split("\n")
    named_bot = text.named_bot if isinstance(text, Transcript) and "system" in text.lower() else None
    parsed = parse_transcript(lines, options.bot_role or named_bot, options.left_out)
    conversation = Conversation([Message(label.speaker, said) for label, said in parsed], lines=lines)
    times = [{"timestamp": label.time} for label, _ in parsed if label.time]
    if timeline.is_newest_first(times):
        conversation.messages.reverse()
        times.reverse()
    conversation.started_at = timeline.started_at(times)
    return conversation


def _from_list(items: list[Any], current: str, timeline: Timeline) -> list[Conversation]:
    options = timeline.options
    if (plain := plain_messages(items, options)) is not None:
        return [Conversation(plain[::-1] if timeline.is_newest_first(()) else plain)]
    said = read_items(items, options)
    rows = [unwrapped(item) if isinstance(item, Mapping) else {} for item in items]
    order = list(range(len(rows)))
    paths = row_branches(rows, said, current, options) or [order[::-1] if timeline.is_newest_first(rows) else order]
    return [
        Conversation(
            [message for index in path for message in said[index]],
            columns={"turn_references": [row.get("responses") or [] for row in rows]} if "responses" in rows[0] else {},
            started_at=timeline.started_at(rows[index] for index in path[:3]),
            is_pre_tokenised="act" in rows[0] and "emotion" in rows[0],  # DailyDialog as JSON
        )
        for path in paths
    ]


def _add_reply(conversation: Conversation, column: str, prompt: Any, reply: Any, options: ReadOptions) -> None:
    messages = conversation.messages
    user, bot = ROLES
    if messages and messages[0].speaker is None:
        ends_with_user = len(messages) % 2 == 1
        if column == "dialogue" and not isinstance(prompt, str):  # People talking: the next one's turn.
            messages += [Message(None, reply)] if isinstance(reply, str) else []
            return
        # A response to a context is the reply under test.
        shift = not ends_with_user and not isinstance(prompt, str)
        messages[:] = [message._replace(speaker=ROLES[(index + shift) % 2]) for index, message in enumerate(messages)]
    elif messages:
        speakers = [message.speaker or "" for message in messages]
        names = {
            role: speaker
            for speaker, role in assign_roles(speakers, options.bot_role, conversation.lines is not None)[0].items()
        }
        user, bot = names.get(user, user), names.get(bot, bot)
    spoken = [
        message for message in messages if message.speaker == bot or plain_name(message.speaker) not in SILENT_NAMES
    ]
    if isinstance(prompt, str) and (not spoken or spoken[-1].speaker == bot):
        messages.append(Message(user, prompt))
    request = [Message("assistant" if message.speaker == bot else "user", message.text) for message in messages[-1:]]
    added = [
        message._replace(speaker=bot) if side_of(message.speaker) == "assistant" else message
        for message in answer(request, reply, options)
    ]
    messages += added
    if conversation.lines is not None:
        conversation.lines += [message.text for message in added]


def _conversations(record: Any, timeline: Timeline) -> list[Conversation]:
    options = timeline.options
    record = record if isinstance(record, Mapping) else {"messages": record}
    columns = name_columns(record, options)
    column, dialogue, current = _located(record, columns, options)
    if column is None:
        raise ValueError(
            f"no dialogue among its columns ({', '.join(record)}); name it with --messages-column, "
            "or a message's with --speaker-column and --text-column"
        )
    key = columns.reply if plain_name(column) in HISTORY and columns.user else None
    if not key or plain_name(key) in ("bot", "agent", "chatbot"):
        key = reply_key(record, options) if columns.reply else None
    if isinstance(dialogue, str):
        found = [_from_text(dialogue, record.get(key or ""), timeline)]
        if len(found[0].lines or ()) > dialogue.removesuffix("\n").count("\n") + 1:
            key = None  # The reply had a label, and is a line of the transcript.
    elif isinstance(dialogue, list):
        found = _from_list(dialogue, current, timeline)
        if record.get("object") == "list" and not (options.row_order or found[0].started_at):
            raise ValueError("it is a page of an API, which may list either way, and has no times; pass --row-order")
    else:
        raise ValueError(f"{column!r} is {dialogue!r:.40}, not a list of messages or a transcript")
    own_id = find_column(record, None, ("id",))
    # A forum's thread holds many dialogues, as in the Reddit corpus.
    names_a_group = bool(own_id) and not options.id_column and plain_name(columns.id) == "thread"
    identifier = own_id if columns.id == column or names_a_group else columns.id
    if options.id_column and record.get(identifier or "") is None:
        raise ValueError(f"no {options.id_column!r} in it")
    others = {name: value for name, value in record.items() if name not in (column, identifier)}
    if "system" in others and (column == "conversations" or "max_tokens" in others):
        others["system_prompt"] = others.pop("system")
    for conversation in found:
        if key and key != "result":
            prompt = record.get(columns.user) if columns.user and plain_name(columns.user) != "user" else None
            _add_reply(conversation, plain_name(column), prompt, record[key], options)
        conversation.id = cell_text(record.get(identifier or ""))
        conversation.columns = {**others, **conversation.columns}
        if columns.times or timeline.dated:
            conversation.started_at = timeline.started_at([record]) or conversation.started_at
    return numbered(found)


def is_dialogue(value: Any, options: ReadOptions) -> bool:
    """Whether a JSON value is one dialogue, or a record that holds one."""
    if isinstance(value, str):
        return END_OF_UTTERANCE in value or ("\n" in value and has_speakers(value.split("\n")[1:]))
    if isinstance(value, Mapping):
        try:
            column, inner, _ = _located(value, name_columns(value, options), options)
        except ValueError:
            return True
        if isinstance(inner, list) and inner and plain_name(column) not in ("conversations", "chat"):
            first = inner[0]
            is_turn = (
                isinstance(first, Mapping)
                and exchange_keys(first, options)
                and not name_columns(first, options).session
            )
            return (
                bool(is_turn)
                or (isinstance(first, list) and (column == "history" or is_message(first)))
                or is_dialogue(inner, options)
            )
        return isinstance(inner, str) or is_dialogue(inner, options)
    if not isinstance(value, list) or not value:
        return False
    if not isinstance(value[0], Mapping):
        return isinstance(value[0], str) and not all(
            isinstance(item, str) and is_dialogue(item, options) for item in value
        )
    first = unwrapped(value[0])
    columns = name_columns(first, options)
    if columns.speaker or "type" in first:
        holds_more = isinstance(first.get(columns.dialogue or ""), list) and columns.dialogue != columns.text
        ids = [cell_text(item.get(columns.id or "")) for item in value[:100] if isinstance(item, Mapping)]
        ids = list(filter(None, ids))
        return (
            bool(columns.text)
            and not holds_more
            and not columns.session
            and (not columns.id or len(set(ids)) == len(ids))
        )
    text = first.get(columns.text or "")
    return (
        isinstance(text, str)
        and not columns.id
        and not is_dialogue(text, options)
        and not exchange_keys(first, options)
    )


def _read(log: Log) -> Conversations:
    timeline = Timeline(log.options, log.calendar, log.head)
    records = _merged_ratings(log.records) if any(_DSTC9_RATING in record for record in log.head) else log.records
    return one_by_one(records, lambda record: _conversations(record, timeline))


FORMAT = Format("a record a dialogue", applies=lambda _: True, read=_read)
