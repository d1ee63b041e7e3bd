"""What a format makes of a log, and its way to a row."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dialoflow.data.conversations.messages import Message
from dialoflow.data.conversations.roles import assign_roles
from dialoflow.data.options import ReadOptions, Record
from dialoflow.data.spacing import as_typed, undo_spacing
from dialoflow.data.turns import ROLES, merge_messages

WITHOUT_THE_BOT = "dialogues of several speakers, none of them --bot-role"


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    id: str | None = None
    columns: Record = field(default_factory=dict)
    started_at: str | None = None
    lines: list[str] | None = None  # Of a transcript.
    is_pre_tokenised: bool = False


type Conversations = Iterator[tuple[str, Conversation | ValueError]]


def numbered(conversations: list[Conversation]) -> list[Conversation]:
    """Branches and sessions of one id become `id`, `id/2`, `id/3`."""
    for number, conversation in enumerate(conversations[1:], 2):
        conversation.id = conversation.id and f"{conversation.id}/{number}"
    return conversations


def shared_columns(rows: Sequence[Record], without: Iterable[str | None] = ()) -> dict[str, Any]:
    """What is the same on every row describes the conversation. Other columns become lists."""
    values: dict[str, list[Any]] = {name: [] for name in rows[0]}
    for row in rows:
        for name, value in row.items():
            if value is not None and value != "":
                values.setdefault(name, []).append(value)
    for unwanted in without:
        values.pop(unwanted or "", None)
    return {name: cells[0] if cells.count(cells[0]) == len(cells) else cells for name, cells in values.items() if cells}


def is_instruction(system: object) -> bool:
    """Whether a `system` column holds a prompt, and not a system's name."""
    if isinstance(system, list):
        return any(isinstance(item, dict) or is_instruction(item) for item in system)
    return isinstance(system, str) and " " in system and (len(system) > 80 or system.rstrip()[-1:] in ".!?")


def _roles(conversation: Conversation, options: ReadOptions) -> tuple[list[str], list[str]]:
    """Each message's role, and the speakers if the log leaves open which is the bot."""
    speakers = [message.speaker for message in conversation.messages if message.speaker]
    if not speakers:
        options.note("speakers", "unnamed, taking turns from the user on", len(conversation.messages))
        return [ROLES[index % 2] for index in range(len(conversation.messages))], []
    if len(speakers) < len(conversation.messages):
        number = next(number for number, message in enumerate(conversation.messages, 1) if not message.speaker)
        raise ValueError(f"message {number} has no speaker")
    roles, is_open = assign_roles(speakers, options.bot_role, in_transcript=conversation.lines is not None)
    if options.bot_role and "assistant" not in roles.values():
        options.left_out[WITHOUT_THE_BOT] += list(roles.values()).count("user") > 1
    if options.understood is not None:
        for speaker, count in Counter(speakers).items():
            role = {"user": "the user", "assistant": "the bot"}.get(roles[speaker], "left out")
            options.note("speakers", f"{speaker} is {role}{'?' * is_open}", count)
    return [roles[speaker] for speaker in speakers], list(roles) if is_open else []


def to_row(conversation: Conversation, default_id: str, options: ReadOptions) -> dict[str, Any]:
    """Raises ValueError with the cause."""
    roles, open_speakers = _roles(conversation, options)
    texts = [message.text for message in conversation.messages]
    if conversation.is_pre_tokenised and not options.keep_spacing:
        texts = [undo_spacing(text) for text in texts]
    spoken = [
        (role, as_typed(text), message.extra)
        for role, text, message in zip(roles, texts, conversation.messages, strict=True)
    ]
    turns = merge_messages(spoken, options.left_out)
    row = {"id": conversation.id or default_id, "messages": turns}
    row |= {name: value for name, value in conversation.columns.items() if name not in row}
    if is_instruction(row.get("system")):
        row["system_prompt"] = row.pop("system")
    if open_speakers:
        row["roles_assumed"] = ", ".join(open_speakers)
    if conversation.started_at:
        row["started_at"] = conversation.started_at
    elif "started_at" in row:
        row["started_at_as_written"] = row.pop("started_at")
    raw_turns = conversation.lines or [text for role, text in zip(roles, texts, strict=True) if role in ROLES]
    if not conversation.is_pre_tokenised and raw_turns != [turn["content"] for turn in turns]:
        row["raw_turns"] = raw_turns
    return row
