"""Dialogues in plain text: `__eou__` lines, DialoGPT's ` EOS ` lines, and `User:` / `System:` transcripts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

from dialoflow.data.options import ReadOptions, plain_name
from dialoflow.data.roles import KNOWN_NAMES

END_OF_UTTERANCE = "__eou__"
END_OF_TURN = " EOS "
_LABEL = re.compile(r"\s*(\w[\w .-]{0,30}?)\s*[:：](?!//)[ \t]?")
_WEIGHT = re.compile(r"([01])\.0 ")
_RULE = re.compile(r"\s*[-=*_#]{3,}\s*")
_HEADING = re.compile(r"[-=*_#\[\s]*(conversation|dialogue|dialog|chat|session)( id)?[\s#:]+\S*\d\S*[-=*_#\]\s]*", re.I)
_STAFF_NAMES = frozenset({"agent", "operator"})  # People who take over from a bot.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # In a log captured from a terminal, it would hide a speaker's name.
_PEEKED_LINES = 200


def speaker_names(lines: Sequence[str], bot_role: str | None) -> frozenset[str]:
    """The labels that open a message. Any other `Word:` at the start of a line is text."""
    found = (plain_name(match[1]) for match in map(_LABEL.match, lines) if match)
    # A `System:` that only opens the dialogue is an instruction, and not one of its two speakers.
    labels = Counter(dropwhile(lambda label: label == "system" != plain_name(bot_role), found))
    names = KNOWN_NAMES | _STAFF_NAMES | ({plain_name(bot_role)} if bot_role else set())
    missing = 2 - len(names.intersection(labels))
    strangers = [label for label, _ in labels.most_common() if label not in names]
    return names.union(strangers[: max(missing, 0)])


def _opening(line: str, names: frozenset[str]) -> re.Match[str] | None:
    match = _LABEL.match(line)
    return match if match and plain_name(match[1]) in names else None


def parse_transcript(lines: Sequence[str], bot_role: str | None) -> list[tuple[str, str]]:
    """(speaker, text) of each message. A line without a speaker continues the message above it."""
    names = speaker_names(lines, bot_role)
    messages: list[tuple[str, list[str]]] = []
    for line in lines:
        if match := _opening(line, names):
            messages.append((match[1], [line[match.end() :]]))
        elif messages:
            messages[-1][1].append(line)
        elif line.strip():
            raise ValueError(f"the text {line[:40]!r} has no speaker, such as 'User:', and no {END_OF_UTTERANCE}")
    return [(speaker, "\n".join(parts)) for speaker, parts in messages]


def text_records(lines: Iterable[str], options: ReadOptions) -> Iterator[tuple[int, Any]]:
    """(line number, record) for each dialogue of a text file. A record that cannot be read is its error."""
    lines = (_COLOUR.sub("", line.rstrip("\r\n")) for line in lines)
    head = list(islice(lines, _PEEKED_LINES))
    numbered = enumerate(chain(head, lines), 1)
    has_labels = any(_opening(line, KNOWN_NAMES) for line in head)
    if any(END_OF_UTTERANCE in line for line in head):
        for number, line in numbered:
            if line.strip():
                yield number, {"text": line} if END_OF_UTTERANCE in line else ValueError(f"no {END_OF_UTTERANCE} in it")
    elif not has_labels and any(END_OF_TURN in line or _WEIGHT.match(line) for line in head):
        has_references = any(line.strip().count("\t") > 1 for line in head)
        yield from ((number, _dialogpt_record(line, has_references)) for number, line in numbered if line.strip())
    else:
        yield from _transcripts(numbered, speaker_names(head, options.bot_role), options)


def _dialogpt_record(line: str, has_references: bool) -> dict[str, Any] | ValueError:
    context, *replies = (part for part in line.split("\t") if part.strip())
    turns = context.split(END_OF_TURN)
    if has_references:
        return {"messages": turns, "references": replies}
    if len(replies) > 1:
        return ValueError("it has several replies, where the first lines of the file have one")
    turns += replies
    weights = [match[1] for match in map(_WEIGHT.match, turns) if match]
    if len(weights) < len(turns):
        return {"messages": turns}
    unweighted = [turn for turn, weight in enumerate(weights) if weight == "0"]
    return {"messages": [turn[len("1.0 ") :] for turn in turns], "context_only_turns": unweighted}


def _transcripts(
    numbered: Iterable[tuple[int, str]], names: frozenset[str], options: ReadOptions
) -> Iterator[tuple[int, Any]]:
    """A rule, a heading, or more empty lines than stand between the file's first two messages, ends a dialogue."""
    first_line, gap, usual_gap, ruled = 0, 0, None, False
    lines: list[str] = []
    for number, line in numbered:
        if not line.strip():
            gap += 1
            continue
        is_heading = len(line) < 100 and bool(_HEADING.fullmatch(line))
        if is_heading or _RULE.fullmatch(line):
            options.left_out["headings"] += is_heading
            ruled = True
            continue
        if _opening(line, names):
            if lines and usual_gap is None and not ruled:
                usual_gap = gap
            if lines and (ruled or gap > (usual_gap or 0)):
                yield first_line, {"transcript": "\n".join(lines)}
                lines = []
            first_line = first_line if lines else number
            lines.append(line)
        elif lines:
            options.left_out["rules that end no dialogue, as text without a speaker follows"] += ruled
            lines += [""] * gap + [line]
        else:
            options.left_out["lines above the first speaker"] += 1
        gap, ruled = 0, False
    if lines:
        yield first_line, {"transcript": "\n".join(lines)}
    elif options.left_out["lines above the first speaker"]:
        yield 1, ValueError(f"no line has a speaker such as 'User:', {END_OF_UTTERANCE} or{END_OF_TURN}between turns")
