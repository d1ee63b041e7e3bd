"""Whether a reply stops in the middle: learned from its last words and from how the bot usually ends."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

from dialoflow.scoring.findings.linear import Features, shipped
from dialoflow.scoring.findings.text import FENCE, english_words, length_of, words_of

_READ = 600  # Characters, from the end.
_SHORT_REPLY, _LONG_REPLY = 30, 250  # Characters.
_OPEN_MARKS = ",;([“‘/&+=-–—，、（"
_TAG_OR_EMOTICON = re.compile(r"(?:[#@]\w{1,30}|[:;=]-?[DPpOo3(/]|<3|\b[xX]D|\+\+|-{3}|\^_?\^)\Z")
_ELLIPSIS = re.compile(r" ?(?:\.{3}|…)\Z")
_LAST_TOKENS = re.compile(r"[\w'’]+|[^\w\s]")
_SENTENCE_END = re.compile(r"[.!?][\"”)*]{0,2}\s|[。！？]")
_ITEM = re.compile(r"\s{0,12}(?:[-*+•]|\d{1,3}[.)])(?: |\Z)")
_BARE_MARKER = re.compile(r"\n[ \t]{0,8}(?:[-*+]|#{1,6})(?: \*\*)?\Z")
_NEXT_NUMBER = re.compile(r"\n[ \t]{0,8}\d{1,2}\.(?: \*\*)?\Z")
_OPEN_LINK = re.compile(r"\]\(http[^\s)]{0,400}\Z")
_OPENED_BLOCK = re.compile(r"[\w+#-]{0,20}\r?\n")


def _trimmed(prose: str) -> str:
    return prose[-_READ:].rstrip().rstrip("*_").rstrip()


def ends_open(prose: str) -> bool:
    """Whether nothing marks the end: no stop, bracket, emoji, address or code."""
    end = _trimmed(prose)[-32:]
    if _ELLIPSIS.search(end):
        return True
    return bool(end) and (end[-1].isalnum() or end[-1] in _OPEN_MARKS) and not _TAG_OR_EMOTICON.search(end)


def breaks_its_markup(text: str) -> bool:
    """Whether the text stops inside a block of code, a link, a table's row or a list."""
    if text.count(FENCE) % 2:
        return _OPENED_BLOCK.match(text, text.rindex(FENCE) + len(FENCE)) is not None
    end = text[-_READ:].rstrip()
    before, _, last = end.rpartition("\n")
    if last.startswith("|") and not last.endswith("|") and before.rstrip().endswith("|"):
        return True
    if _NEXT_NUMBER.search(end):  # Or the answer to a sum, on a line of its own.
        return any(map(_ITEM.match, before.splitlines()))
    return bool(_BARE_MARKER.search(end) or _OPEN_LINK.search(end))


@cache
def _alphabetical() -> list[str]:
    return sorted(english_words())


def _familiarity(word: str) -> str:
    if not word.isalpha():
        return "number" if word[-1].isalnum() else "mark"
    words = _alphabetical()
    longer = words[min(bisect_left(words, f"{word}a"), len(words) - 1)]
    rank = english_words().get(word)
    return f"{'unknown' if rank is None else rank.bit_length() // 2} {longer.startswith(word)} {min(len(word), 5)}"


def _layout(lines: list[str]) -> str:
    """What the last line is, and how the one before it ended."""
    if len(lines) == 1:
        return "one line"
    last, before = lines[-1], lines[-2].rstrip("* ")
    kind = "item" if _ITEM.match(last) else "heading" if last.startswith(("#", "**")) else "line"
    ending = "stop" if before.endswith((".", "!", "?")) else before[-1] if before.endswith((":", ",")) else "open"
    return f"{kind} after {'item' if _ITEM.match(before) else 'line'} with {ending}"


def ending_features(prose: str, earlier_open: Sequence[bool]) -> Features:
    """For prose that `ends_open`. `earlier_open` says the same of the bot's earlier turns."""
    text, ellipses = _ELLIPSIS.subn("", _trimmed(prose))
    lines = [line for line in text.splitlines() if line.strip()] or [""]
    *whole, sentence = _SENTENCE_END.split(lines[-1])
    cased = ["<start>"] * 3 + [re.sub(r"\d+", "0", token) for token in _LAST_TOKENS.findall(sentence)]
    third, second, last = (token.lower().replace("’", "").replace("'", "") or "'" for token in cased[-3:])
    opened = sum(earlier_open)
    # Anyone may trail off, so only the words tell whether an ellipsis marks a cut.
    habit = "ellipsis" if ellipses else f"habit {min(len(earlier_open) - opened, 7).bit_length()} {min(opened, 4)}"
    stops, length = f"stops {min(len(whole), 2)}", f"sentence {min(len(cased) - 3, 32).bit_length()}"
    case = f"case {text[:1].isupper()} {cased[-1][0].isupper()} {cased[-2][0].isupper()}"
    familiar, layout = f"word {_familiarity(last)}", _layout(lines)
    unclosed = lines[-1].count("(") > lines[-1].count(")") or lines[-1].count('"') % 2 or prose.count("**") % 2
    names = [
        *(f"1 {last}", f"2 {second}", f"3 {third}", f"21 {second} {last}", f"32 {third} {second}"),
        *(f"321 {third} {second} {last}", f"-{last[-2:]}", f"-{last[-3:]}", f"{second} -{last[-1]}"),
        *(f"{second} {case}", f"first {' '.join(words_of(sentence)[:1])} {length}", f"{last} {length}"),
        *(habit, stops, length, case, familiar, layout, f"unclosed {bool(unclosed)}"),
        *(f"{habit} {stops}", f"{layout} {length}", f"{familiar} {case}", f"{length} {stops}"),
        *(f"{habit} {layout == 'one line'}", f"size {len(text).bit_length()}"),
    ]
    return dict.fromkeys(names, 1.0)


def _ends_in_running_text(prose: str) -> bool:
    """As against a signature, a verse, or a list whose items have no stops."""
    *before, last = (line.rstrip("* ") for line in _trimmed(prose).splitlines() if line.strip())
    return (
        length_of(words_of(last)) >= 8 and last[-1].isalpha() and (not before or before[-1].endswith((".", "!", "?")))
    )


def stops_midway(prose: str, earlier_open: Sequence[bool]) -> bool:
    # The classifier learned from people, who drop a stop now and then. A bot that has never done so hardly will.
    is_careful = not any(earlier_open) and len(earlier_open) + len(_SENTENCE_END.findall(prose)) >= 3
    if is_careful:
        threshold = -1.0 if len(prose) > _SHORT_REPLY else 0.3
    elif any(earlier_open) or not prose[0].isupper():
        threshold = 1.0
    else:  # Too early to know its habit, but a long reply that starts like a sentence should end like one.
        threshold = -1.0 if len(prose) > 2 * _SHORT_REPLY else 0.0
    if _ELLIPSIS.search(_trimmed(prose)):
        threshold = 2.5
    elif is_careful and len(prose) > _LONG_REPLY and _ends_in_running_text(prose):
        threshold = -4
    return shipped("cut_off").log_odds(ending_features(prose, earlier_open)).item(0) > threshold


def breaks_its_habit(prose: str, earlier_open: Sequence[bool]) -> bool:
    """For any language: a bot that has always ended with a stop leaves a long last sentence without one."""
    return len(earlier_open) >= 2 and not any(earlier_open) and _ends_in_running_text(prose)
