"""Records of any shape to rows with `id` and `messages`."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from statistics import fmean
from typing import Any, NotRequired, TypedDict

from dialoflow.data.columns import name_columns
from dialoflow.data.content import read_content
from dialoflow.data.options import DialogueError, ReadOptions
from dialoflow.data.roles import assign_roles
from dialoflow.data.spacing import as_typed, undo_spacing
from dialoflow.data.text_formats import END_OF_TURN, END_OF_UTTERANCE, parse_transcript
from dialoflow.data.turns import ROLES, Turn, to_turns, without_empty_replies

Records = Iterator[tuple[str, Any]]

WITHOUT_THE_BOT = "dialogues of several speakers, none of them --bot-role"
_DSTC9_RATING = "human (overall)"
_HISTORY_COLUMNS = ("context", "history", "dialogue")


class Dialogue(TypedDict):
    """A row of a log. It also has the other columns of its record."""

    id: str
    messages: list[Turn]
    source: str
    source_file: NotRequired[str]  # The file's name, where the record has a `source` of its own.
    started_at: NotRequired[str]  # ISO 8601
    roles_assumed: NotRequired[str]  # The speakers, where the log does not say which is the bot.
    raw_turns: NotRequired[list[str]]  # As written, for the authors' protocol.
    turn_references: NotRequired[list[list[str]]]
    context_only_turns: NotRequired[list[int]]


def to_row(record: Any, default_id: str, options: ReadOptions) -> dict[str, Any]:
    """One dialogue's row. Raises ValueError with the cause."""
    if isinstance(record, ValueError):
        raise record
    record = record if isinstance(record, dict) else {"messages": record}
    columns = name_columns(record, options)
    column = columns.dialogue or ("messages" if "messages" in record else None)
    if column is None:
        raise ValueError(f"no dialogue among its columns ({', '.join(record)}); name it with --messages-column")
    row = {name: value for name, value in record.items() if name != column}
    if "system" in row and (column == "conversations" or _is_prose(row["system"])):  # An instruction, not a name.
        row["system_prompt"] = row.pop("system")

    dialogue, response = record[column], row.get("response") if column in _HISTORY_COLUMNS else None
    speakers: list[str] | None = None
    raw_turns = None
    extras: dict[int, str] = {}
    if response is None and "response" in row and column in _HISTORY_COLUMNS[:2] and isinstance(dialogue, list):
        response = ""
    pre_tokenised = isinstance(dialogue, str) and END_OF_UTTERANCE in dialogue
    if pre_tokenised:
        texts = dialogue.strip().removesuffix(END_OF_UTTERANCE).split(END_OF_UTTERANCE)
    elif isinstance(dialogue, str) and END_OF_TURN in dialogue and "\n" not in dialogue:
        texts = dialogue.split(END_OF_TURN)
    elif isinstance(dialogue, str):
        raw_turns = dialogue.removesuffix("\n").split("\n") + ([response] if isinstance(response, str) else [])
        messages = parse_transcript(raw_turns, options.bot_role)
        speakers, texts = [speaker for speaker, _ in messages], [text for _, text in messages]
        response = None if response is None or str(response).strip() else ""
    elif not isinstance(dialogue, list):
        raise ValueError(f"{column!r} is {dialogue!r:.40}, not a list of messages or a transcript")
    elif all(isinstance(turn, str) for turn in dialogue):
        texts = list(dialogue)
    else:
        speakers, texts = _read_messages(dialogue, options, extras)
        pre_tokenised = "act" in dialogue[0] and "emotion" in dialogue[0]  # DailyDialog as JSON
        if "responses" in dialogue[0]:
            row["turn_references"] = [turn.get("responses") or [] for turn in dialogue]
    if pre_tokenised and not options.keep_spacing:
        texts = [undo_spacing(text) for text in texts]

    if speakers is None:
        roles = [ROLES[turn % 2] for turn in range(len(texts))]
    else:
        roles, assumed = assign_roles(speakers, options.bot_role, in_transcript=raw_turns is not None)
        if assumed:
            row["roles_assumed"] = ", ".join(dict.fromkeys(speakers))
        if options.bot_role and "assistant" not in roles:
            users = {speaker for speaker, role in zip(speakers, roles, strict=True) if role == "user"}
            options.left_out[WITHOUT_THE_BOT] += len(users) > 1
    if isinstance(response, str):
        if roles[-1:] != ["user"] and isinstance(row.get("prompt"), str):
            texts, roles = [*texts, row["prompt"]], [*roles, "user"]
        elif speakers is None and column != "dialogue":  # A response to a context is the reply under test.
            roles = [ROLES[(len(texts) - 1 - turn) % 2] for turn in range(len(texts))]
        texts, roles = [*texts, response], [*roles, "user" if roles[-1:] == ["assistant"] else "assistant"]
    "".join(texts).encode()  # JSON can spell half a surrogate pair, which no tokenizer takes.
    spoken: list[dict[str, Any]] = [
        {"role": role, "content": as_typed(text)} for role, text in zip(roles, texts, strict=True)
    ]
    for index, extra in extras.items():
        spoken[index]["content"] = [spoken[index]["content"], {"type": extra}]
    utterances = to_turns(spoken, options.left_out)
    raw_turns = raw_turns or [text for role, text in zip(roles, texts, strict=True) if role in ROLES]
    if not pre_tokenised and raw_turns != [message["content"] for message in utterances]:
        row["raw_turns"] = raw_turns

    identifier = row.pop(columns.id, None) if columns.id else None
    if options.id_column and identifier is None:
        raise ValueError(f"no {options.id_column!r} in it")
    row.pop("id", None), row.pop("messages", None)
    return {"id": default_id if identifier is None else str(identifier), "messages": utterances, **row}


def _is_prose(value: object) -> bool:
    return isinstance(value, str) and " " in value and (len(value) > 80 or value.rstrip()[-1:] in ".!?")


def file_of(row: Mapping[str, Any]) -> Any:
    """The name of a row's file, which gives way where the record has a `source` of its own."""
    return row.get("source_file") or row.get("source")


def utterances_of(dialogues: Iterable[Any], left_out: Counter[str], first_number: int = 1) -> list[list[Turn]]:
    """`turns_of`, without the empty replies, which a model cannot read."""
    return [without_empty_replies(turns, left_out) for turns in turns_of(dialogues, left_out, first_number)]


def turns_of(dialogues: Iterable[Any], left_out: Counter[str], first_number: int = 1) -> list[list[Turn]]:
    """The turns of dialogues that are given as lists, or as rows with `messages`."""
    if isinstance(dialogues, str | Mapping):
        raise ValueError(f"Pass a list of dialogues, not a {type(dialogues).__name__}.")
    found = []
    for number, dialogue in enumerate(dialogues, first_number):
        try:
            is_row = isinstance(dialogue, Mapping) and "messages" in dialogue
            found.append(to_turns(dialogue["messages"] if is_row else dialogue, left_out))
        except ValueError as error:
            raise DialogueError(f"Dialogue {number}: {error}") from error
    return found


def _read_messages(
    dialogue: list[Any], options: ReadOptions, extras: dict[int, str]
) -> tuple[list[str] | None, list[str]]:
    speakers, texts = [], []
    for number, message in enumerate(dialogue, 1):
        columns = name_columns(message, options) if isinstance(message, dict) else None
        if columns is None or not (columns.text or "tool_calls" in message or "function_call" in message):
            raise ValueError(f"message {number} has no text: {message!r:.60}; name its key with --text-column")
        speaker, content = message.get(columns.speaker), message.get(columns.text)
        speakers.append("" if speaker is None else str(speaker).strip())
        is_number = isinstance(content, int | float) and not isinstance(content, bool)
        text, extra = read_content(str(content) if is_number else content, options.left_out)
        texts.append(text)
        if extra or message.get("tool_calls") or message.get("function_call"):
            extras[number - 1] = extra or "tool"
    if not any(speakers) and not options.speaker_column:
        return None, texts
    if not all(speakers):
        raise ValueError(f"message {speakers.index('') + 1} has no speaker")
    return speakers, texts


def merge_ratings(records: Records) -> Records:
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


def group_messages(read: Callable[[ReadOptions], Records], options: ReadOptions) -> Records:
    """Join records of one message each into dialogues. A first pass finds where each ends, so they may interleave."""

    def conversation_of(record: Any) -> str:
        value = record.get(name_columns(record, options).id) if isinstance(record, dict) else None
        return "" if value is None else str(value).strip()

    first_pass = replace(options, left_out=Counter())
    ends, speakers, where, index = {}, set[str](), "", 0
    for index, (where, record) in enumerate(read(first_pass)):  # noqa: B007
        ends[conversation_of(record)] = index
        if isinstance(record, dict) and len(speakers) < 2:
            speakers.add(str(record.get(name_columns(record, options).speaker)))
    if len(ends) == index + 1 > 2 and len(speakers) > 1 and not options.id_column:
        raise DialogueError(f"{where}: no id so far stands on two messages; name the conversation's with --id-column.")
    waiting: dict[str, tuple[str, list[dict[str, Any]]]] = {}
    for index, (where, record) in enumerate(read(options)):
        if conversation := conversation_of(record):
            waiting.setdefault(conversation, (where, []))[1].append(record)
        else:
            cause = "the message has no conversation id; fill it in, or name its column with --id-column"
            yield where, record if isinstance(record, ValueError) else ValueError(cause)
        while waiting and ends[oldest := next(iter(waiting))] <= index:
            start, messages = waiting.pop(oldest)
            yield start, _conversation(oldest, messages, options)


def _place(value: object) -> float | None:
    """A turn number or an ISO timestamp, as a number."""
    with suppress(ValueError):
        return number if math.isfinite(number := float(str(value))) else None
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(value).strip())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return None


def _conversation(identifier: str, messages: list[dict[str, Any]], options: ReadOptions) -> dict[str, Any] | ValueError:
    columns = name_columns(messages[0], options)
    places = [_place(message.get(columns.order)) for message in messages] if columns.order else []
    known = [place for place in places if place is not None]
    if known != sorted(known):
        if len(known) < len(messages):
            gap = places.index(None) + 1
            return ValueError(f"its messages are out of order, and message {gap} has no usable {columns.order!r}")
        messages = [messages[at] for at in sorted(range(len(known)), key=known.__getitem__)]
    record: dict[str, Any] = {columns.id or "id": identifier, "messages": messages}
    for name in [name for name in messages[0] if name not in columns and name != "messages"]:
        values = [message[name] for message in messages if message.get(name) not in (None, "")]
        if values:  # What is the same on every row describes the conversation.
            record[name] = values[0] if values.count(values[0]) == len(values) else values
    return record
