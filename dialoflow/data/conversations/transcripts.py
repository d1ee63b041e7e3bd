"""Transcripts: a speaker's label opens each message, and any other line continues the message above it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from dialoflow.data.conversations.roles import BOT_NAMES, KNOWN_NAMES, STAFF_NAMES, USER_NAMES
from dialoflow.data.options import plain_name

MAX_CODE_LINES = 10_000
_SPELLED_DAY = r"(?:[A-Z][a-z]{2,8},? )?(?:\d\d?\.? \w{3,9}\.?|[A-Z][a-z]{2,8}\.? \d\d?)(?:,? \d{4})?"
_DAY = rf"(?:\d{{1,4}}[-./]\d\d?[-./]\d{{1,4}}|{_SPELLED_DAY})"
_ZONE = r"(?: ?(?:Z|UTC|GMT|[A-Z]{1,3}[SDE]T)\b)?(?: ?[-+]\d\d:?\d\d)?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[AaPp]\.?[Mm]\.?)?" + _ZONE
_TIME = rf"(?:{_DAY}(?:T|,? (?:at |- )?|\t))?{_CLOCK}|\d{{4}}-\d\d-\d\d|\d{{10}}(?:\d{{3}}|\.\d{{1,9}})?"
_NAME = r"\w[\w\u0300-\u036f .-]{0,30}?"
_LABEL = re.compile(
    rf"""(?P<indent>[ \t]{{0,40}}+)
    (?:(?=[\[(\d]|[A-Z][a-z]{{2,8}}[.,]?\ \w{{1,9}}[.,]?\ \d)
        [\[(]?(?P<time>(?-x:{_TIME}))[\])]?[\s|:–-]{{1,4}}(?:\[?(?:INFO|DEBUG)\]?[\s|:-]{{1,4}})?)?
    (?:(?:\*\*|\#{{1,3}}\ )?(?P<name>(?-x:{_NAME}))(?:\ said)?(?:\*\*)?
        (?:\ ?[\[(](?:(?P<late_time>(?-x:{_TIME}))|(?P<aside>[\w\ .-]{{1,30}}))[\])])?
        (?:\ {{0,20}}+(?P<colon>[:：])(?!//)(?:\*\*(?=\s|$))?[ \t]?|\t)
      |[\[<](?P<bracketed>(?-x:{_NAME}))[\]>]:?(?:[ \t]|$))""",
    re.VERBOSE,
)
_NOTICE = re.compile(rf"\[(?:{_TIME})\] |{_DAY}(?:T|,? ){_CLOCK} ")  # Such as `[09:01] Ann joined`.
_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)([^`]*)")
_FIRM_NAMES = ("user", "human", "assistant", "bot")


class Label(NamedTuple):
    speaker: str
    name: str  # The speaker's plain name.
    style: str  # ":", a tab, or "[]"
    indent: int
    time: str | None
    end: int


@dataclass(slots=True)
class Line:
    text: str
    label: Label | None
    is_code: bool


def _label(line: str) -> Label | None:
    word, colon, _ = line[:32].partition(": ")
    return _word_label(word) if colon and word.isalpha() else _any_label(line)


@lru_cache(maxsize=256)
def _word_label(word: str) -> Label | None:
    return _any_label(f"{word}: ")


def _any_label(line: str) -> Label | None:
    if (match := _LABEL.match(line.replace("\xa0", " "))) is None:
        return None
    indent, time, speaker, late_time, aside, colon, bracketed = match.groups()
    if aside and plain_name(aside) in KNOWN_NAMES | STAFF_NAMES:  # Pip (bot):
        speaker = aside
    speaker = speaker or bracketed
    style = ":" if colon else "[]" if bracketed else "\t"
    if not time and speaker.isdigit():
        return None
    return Label(speaker, plain_name(speaker), style, len(indent), time or late_time, match.end())


def labelled(lines: Iterable[str]) -> Iterator[Line]:
    """Each line with what may be its label. A fence that never closes, as in a reply that was cut, holds no code."""
    held: list[Line] = []
    fence = ""
    for text in lines:
        line = Line(text, _label(text), False)
        mark = None
        if "```" in text or "~~~" in text:
            mark = _FENCE.fullmatch(text, line.label.end if line.label else 0)
        if fence:
            is_same = mark is not None and mark[1].startswith(fence)
            if is_same and mark and not mark[2].strip() and not line.label:
                yield from (Line(code.text, None, True) for code in (*held, line))
                held, fence = [], ""
                continue
            if not is_same and len(held) < MAX_CODE_LINES:
                held.append(line)
                continue
            yield from held
            held = []
        fence = mark[1] if mark else ""
        yield line
    yield from held


class Cast:
    """The labels that open a message in one transcript. Any other `Word:` at the start of a line is text."""

    def __init__(self, lines: Sequence[Line], bot_role: str | None) -> None:
        labels = [line.label for line in lines if line.label]
        known = KNOWN_NAMES | STAFF_NAMES | {plain_name(bot_role)}
        leading = [label for label in labels if label.name in known] or [
            label for label in labels if label.style == ":"
        ]
        self.style = leading[0].style if leading else ":"
        self.is_timed = sum(label.time is not None for label in leading) * 2 > len(leading)
        labels = [label for label in labels if label.style == self.style and (label.time or not self.is_timed)]
        # Once two speakers stand at the margin, what is indented further is text, such as YAML.
        margin = leading[0].indent + 1 if leading else 0
        self.margin = margin if len({label.name for label in labels if label.indent <= margin}) > 1 else None
        names = [label.name for label in labels if self.fits(label)]
        self.names = _speakers(names, known, plain_name(bot_role))
        has_bot = bot_role or not BOT_NAMES.isdisjoint(names)
        if self.is_timed and "system" in names and not has_bot and self.names <= known:
            _refuse_two_bots(next((name for name in names if name not in known), None))
        self.has_user = not USER_NAMES.isdisjoint(names)
        self.named_bot = next(iter(self.names - known), None) if self.has_user else None

    def fits(self, label: Label | None) -> bool:
        """Whether a label is written as this transcript's are, whoever it names."""
        if label is None or label.style != self.style or (self.is_timed and not label.time):
            return False
        return self.margin is None or label.indent <= self.margin

    def opens(self, label: Label | None) -> bool:
        return label is not None and self.fits(label) and (self.is_timed or label.name in self.names)


class Transcript(str):
    """One dialogue of a file, with the name of the bot where the whole file shows it."""

    named_bot: str | None = None


def _speakers(names: list[str], known: frozenset[str], bot: str) -> frozenset[str]:
    counts = Counter(names)
    speakers = set(known)
    for synonyms in (USER_NAMES, BOT_NAMES):  # Beside `Bot:`, a line `Model: X200` is text.
        if len(present := sorted(synonyms.intersection(counts) - {bot})) > 1:
            main = max(present, key=lambda name: (counts[name], name in _FIRM_NAMES))
            speakers -= {name for name in present if name != main and name not in _FIRM_NAMES}
    strangers = [name for name, _ in counts.most_common() if name not in known]
    if not strangers:
        return frozenset(speakers)
    sides = len(((USER_NAMES | BOT_NAMES | STAFF_NAMES | {bot}) - {"system"}).intersection(counts))
    if bot == "system":
        sides += "system" in counts
    elif sides == 1 and "system" in counts and not USER_NAMES.isdisjoint(counts):
        answering = _named_bot(names, strangers)
        return frozenset(speakers | {answering} if answering else speakers)
    # A speaker's label alternates with the other side's, where `Step:` or `Note:` stands within a message.
    answering_user = Counter(name for before, name in pairwise(names) if before in USER_NAMES)
    asking_bot = Counter(name for name, after in pairwise(names) if after in BOT_NAMES or after == bot)
    if sides < 2:
        strangers.sort(key=lambda name: -answering_user[name] - asking_bot[name])
        return frozenset(speakers.union(strangers[: 2 - sides]))
    # Someone who takes over from the bot answers the user again and again, and the bot does not.
    return frozenset(speakers.union(name for name in strangers if answering_user[name] > 1 and not asking_bot[name]))


def _named_bot(names: list[str], strangers: list[str]) -> str | None:
    """Beside a user, `System` is the bot, unless another name does the answering."""
    answers: list[list[str]] = []
    for name in names:
        if name in USER_NAMES:
            answers.append([])
        elif answers:
            answers[-1].append(name)
    answered = Counter(name for answer in answers for name in set(answer))
    rival = max(strangers, key=answered.__getitem__)
    at_once = sum(answer[:1] == [rival] for answer in answers)
    if answered[rival] > answered["system"] or (answered[rival] == answered["system"] and at_once > 1):
        return rival
    if answered[rival] == answered["system"] and (at_once or answered[rival] > 1):
        _refuse_two_bots(rival)
    return None


def _refuse_two_bots(rival: str | None) -> None:
    if rival:
        raise ValueError(f"both 'system' and {rival!r} answer the user; name the bot with --bot-role")


def parse_transcript(texts: Iterable[str], bot_role: str | None, left_out: Counter[str]) -> list[tuple[Label, str]]:
    """The label and the text of each message."""
    lines = list(labelled(texts))
    cast = Cast(lines, bot_role)
    if cast.is_timed:
        spoken = [line for line in lines if line.is_code or cast.opens(line.label) or not _NOTICE.match(line.text)]
        left_out["lines with a time and no speaker"] += len(lines) - len(spoken)
        lines = spoken
    openings = {index: line.label for index, line in enumerate(lines) if line.label and cast.opens(line.label)}
    # A `user: admin` just above the next `User:` is the end of the reply.
    has_lower_case = any(map(str.islower, {label.speaker for label in openings.values()}))
    for (index, label), (_, following) in pairwise(list(openings.items()) if has_lower_case else ()):
        is_misspelled = label.speaker.islower() and not following.speaker.islower()
        if index and label.name == following.name and is_misspelled and not label.time:
            del openings[index]
    starts = [*openings, len(lines)]
    if stray := next((line.text for line in lines[: starts[0]] if line.text.strip()), None):
        raise ValueError(
            f"the text {stray[:40]!r} has no speaker, such as 'User:', and no __eou__; "
            "if it is one message, name its speaker's column with --speaker-column"
        )
    rest = [line.text for line in lines]
    return [
        (label, (rest[start] if end == start + 1 else "\n".join(rest[start:end]))[label.end :])
        for label, (start, end) in zip(openings.values(), pairwise(starts), strict=True)
    ]
