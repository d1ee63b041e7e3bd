"""The findings of each reply, from the turns before it and the user's answer."""

import re
from collections.abc import Sequence

from numpy.typing import NDArray

from dialoflow.data.results import FINDINGS, Finding
from dialoflow.data.turns import Turn, is_blank, reply_indices
from dialoflow.scoring.findings.endings import breaks_its_habit, breaks_its_markup, stops_midway
from dialoflow.scoring.findings.language import differ, language_chances, speaks_of_languages
from dialoflow.scoring.findings.loops import goes_in_circles
from dialoflow.scoring.findings.placeholders import has_unfilled_template
from dialoflow.scoring.findings.repetition import echoes_user, is_stuck, repeats_itself, user_repeats
from dialoflow.scoring.findings.said import Exchange, Said

type Vectors = Sequence[NDArray] | NDArray

LOOK_BACK = 24  # Turns.
_ONLY_FILLER = re.compile(r"[\s.…,*_`\"'-]{0,40}")
# Log-odds. Real bots say stranger things than the people whom the classifiers were fitted on.
_SURE_OF_AN_ERROR, _SURE_OF_A_FALLBACK = 1.5, 0.6
_ARTICLES = {"a", "an", "the", "my"}
_REPEATS_ON_PURPOSE = {"times", "repeat", "song", "lyrics", "chorus", "chant"}


def _is_empty(reply: Said) -> bool:
    return is_blank(reply.text) or _ONLY_FILLER.fullmatch(reply.text) is not None


def _signs_of_an_answer(exchange: Exchange) -> float:
    """Log-odds against a stock text: the reply takes up the user's words, above all rare ones, or goes on at length."""
    reply, recent = exchange.reply, exchange.user_turns[:3]
    shared = reply.distinct & set().union(*(said.distinct for said in recent))
    nouns = {second for said in recent for first, second in said.pairs if first in _ARTICLES}
    return len(shared & (reply.topical | nouns)) + min(max(reply.length - 40, 0) / 15, 3)


def _stock_text(exchange: Exchange) -> Finding | None:
    if has_unfilled_template(exchange):
        return "error_text"
    reply = exchange.reply
    error, fallback = reply.kinds.error_text, reply.kinds.canned_fallback
    odds = max(error - _SURE_OF_AN_ERROR, fallback - _SURE_OF_A_FALLBACK)
    if odds <= 0 or odds <= _signs_of_an_answer(exchange):
        return None
    if error > fallback:
        return "error_text"
    return "canned_fallback" if reply.reads_as_english else None


def _is_cut_off(exchange: Exchange) -> bool:
    reply = exchange.reply
    if breaks_its_markup(reply.text):
        return True
    if not reply.ends_open:
        return False
    judge = stops_midway if exchange.is_english and reply.reads_as_english else breaks_its_habit
    earlier = [said for said in exchange.bot_turns if said.words]
    if 3 * sum(said.ends_open for said in earlier) <= len(earlier) + 1:  # A few cuts make no habit.
        earlier = [said for said in earlier if not said.looks_cut]
    return judge(reply.prose, [said.ends_open for said in earlier])


def _is_in_another_language(exchange: Exchange) -> bool:
    spoken = exchange.reply.languages
    if not spoken or not exchange.reply.is_foreign and exchange.prompt.reads_as_english:
        return False
    recent = exchange.user_turns[:3]
    expected = [said.languages for said in recent if said.languages]
    if not expected:  # The user has said little of late.
        together = language_chances("\n".join(said.prose for said in exchange.user_turns))
        expected = [together or next((said.languages for said in exchange.bot_turns if said.languages), {})]
    return all(differ(spoken, language) for language in expected) and not any(
        speaks_of_languages(said.prose) for said in exchange.user_turns
    )


def _faults(exchange: Exchange) -> dict[Finding, bool]:
    if _is_empty(exchange.reply):
        return {"empty": True}
    if echoes_user(exchange):  # Whatever else it looks like, the words are the user's.
        return {"echoes_user": True}
    stock = _stock_text(exchange)
    if stock == "error_text":
        return {"error_text": True}
    circles = goes_in_circles(exchange.reply.prose) and not exchange.prompt.distinct & _REPEATS_ON_PURPOSE
    foreign = _is_in_another_language(exchange)
    return {
        "cut_off": not (stock or circles or foreign) and _is_cut_off(exchange),
        "repeats_itself": repeats_itself(exchange),
        "canned_fallback": stock == "canned_fallback",
        "other_language": foreign,
        "loops": circles or is_stuck(exchange),
    }


def _findings(said: Sequence[Said], index: int) -> list[Finding]:
    answer = said[index + 1] if index + 1 < len(said) else None
    exchange = Exchange(said[max(0, index - LOOK_BACK) : index][::-1], said[index], answer)
    found = _faults(exchange)
    found["user_complains"] = answer is not None and answer.complains
    found["user_repeats"] = user_repeats(exchange)
    return [finding for finding in FINDINGS if found.get(finding)]


def _said(turns: Sequence[Turn], vectors: Vectors | None, indices: range) -> list[Said]:
    if vectors is not None and len(vectors) != len(turns):
        raise ValueError(f"there are {len(vectors)} vectors for {len(turns)} turns")
    return [Said(turns[index]["content"], None if vectors is None else vectors[index]) for index in indices]


def findings_of(turns: Sequence[Turn], index: int, vectors: Vectors | None = None) -> list[Finding]:
    """The findings of the reply `turns[index]`. Reads the `LOOK_BACK` turns before it, and the next, if any."""
    window = range(max(0, index - LOOK_BACK), min(index + 2, len(turns)))
    return _findings(_said(turns, vectors, window), index - window.start)


def find(turns: Sequence[Turn], vectors: Vectors | None = None) -> dict[int, list[Finding]]:
    """The findings of every reply, by its index.

    `turns` alternate, as `to_turns` gives them. `vectors` are their unit-length all-MiniLM-L6-v2 vectors.
    """
    said = _said(turns, vectors, range(len(turns)))
    return {index: _findings(said, index) for index in reply_indices(turns)}
