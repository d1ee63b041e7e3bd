"""Dialogues in plain text: `__eou__` lines, DialoGPT's ` EOS ` lines, and transcripts."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

from dialoflow.data.containers.tables import Rows
from dialoflow.data.conversations.roles import KNOWN_NAMES
from dialoflow.data.conversations.transcripts import Cast, Line, Transcript, labelled
from dialoflow.data.options import ReadOptions

END_OF_UTTERANCE = "__eou__"
END_OF_TURN = " EOS "
_WEIGHT = re.compile(r"([01])\.0 ")
_RULE = re.compile(r"\s*+[-=*_#]{3,}+\s*")
_HEADING = re.compile(r"[-=*_#\[\s]*(conversation|dialogue|dialog|chat|session)( id)?[\s#:]+\S*\d\S*[-=*_#\]\s]*", re.I)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # In a log captured from a terminal, it would hide a speaker's name.
_PEEKED_LINES = 200


def has_speakers(lines: Sequence[str], style: str | None = None) -> bool:
    labels = (line.label for line in labelled(lines))
    return any(label and label.name in KNOWN_NAMES and style in (None, label.style) for label in labels)


def text_records(lines: Iterable[str], options: ReadOptions) -> Rows:
    """(line number, record) for each dialogue of a text file. A record that cannot be read is its error."""
    lines = (_COLOUR.sub("", line.rstrip("\r\n")) for line in lines)
    head = list(islice(lines, _PEEKED_LINES))
    numbered = enumerate(chain(head, lines), 1)
    marked = sum(END_OF_UTTERANCE in line for line in head)
    if marked * 2 >= sum(map(bool, head)) > 0 or (marked and not has_speakers(head)):
        for number, line in numbered:
            if line.strip():
                yield number, {"text": line} if END_OF_UTTERANCE in line else ValueError(f"no {END_OF_UTTERANCE} in it")
    elif any(END_OF_TURN in line or _WEIGHT.match(line) for line in head) and not has_speakers(head, ":"):
        has_references = any(line.strip().count("\t") > 1 for line in head)
        yield from ((number, _dialogpt_record(line, has_references)) for number, line in numbered if line.strip())
    else:
        try:
            cast = Cast(list(labelled(head)), options.bot_role)
        except ValueError as error:
            yield 1, error
        else:
            yield from _transcripts(labelled(chain(head, lines)), cast, options)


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


def _record(lines: list[str], cast: Cast) -> dict[str, str]:
    transcript = Transcript("\n".join(lines))
    transcript.named_bot = cast.named_bot
    return {"transcript": transcript}


def _transcripts(source: Iterable[Line], cast: Cast, options: ReadOptions) -> Rows:
    """A rule, a heading, or more empty lines than stand between the file's first two messages, ends a dialogue."""
    first_line, gap, usual_gap, ruled, strays = 0, 0, None, False, 0
    lines: list[str] = []
    for number, line in enumerate(source, 1):
        text, label, is_code = line.text, line.label, line.is_code
        if not is_code and not text.strip():
            gap += 1
            continue
        is_heading = len(text) < 100 and bool(_HEADING.fullmatch(text))
        if not is_code and (is_heading or _RULE.fullmatch(text)):
            options.left_out["headings"] += is_heading
            ruled = True
            continue
        is_apart = ruled or (usual_gap is not None and gap > usual_gap)
        # Where users go by their own names, each dialogue may open with a new one.
        if cast.opens(label) or (is_apart and lines and not cast.has_user and cast.fits(label)):
            if lines and usual_gap is None and not ruled:
                usual_gap = gap
            if lines and is_apart:
                yield first_line, _record(lines, cast)
                lines = []
            first_line = first_line if lines else number
            lines.append(text)
        elif lines:
            options.left_out["rules that end no dialogue, as text without a speaker follows"] += ruled
            lines += [""] * gap + [text]
        else:
            strays += 1
        gap, ruled = 0, False
    options.left_out["lines above the first speaker"] += strays
    if lines:
        yield first_line, _record(lines, cast)
    elif strays:
        yield 1, ValueError(f"no line has a speaker such as 'User:', {END_OF_UTTERANCE} or{END_OF_TURN}between turns")
