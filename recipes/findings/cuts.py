"""The classifier of cut-off replies: real replies cut at random, against whole ones from bots of several styles."""

import random
import re
from collections.abc import Iterator

import numpy as np

from dialoflow.data.turns import Turn
from dialoflow.scoring.findings import LOOK_BACK
from dialoflow.scoring.findings.endings import ending_features, ends_open
from dialoflow.scoring.findings.linear import Features, Linear
from dialoflow.scoring.findings.text import prose_of
from recipes.findings.corpora import Corpora
from recipes.findings.fitting import feature_matrix, fit, to_linear

REPLIES_A_SOURCE = 25_000
MOST_COPIES = 12  # Of one reply: a task bot's few templates must not stand for all endings.
MARGIN = 1.25  # Log-odds. Cuts are far rarer in logs than here.
_SIGN_OFFS = ("Best regards,", "Sincerely,", "Thanks,", "Warm wishes,", "Cheers,", "Kind regards,", "Love,", "Best,")
_SIGNATURES = ("Sam", "Maria Okafor", "The Support Team", "Customer Care", "Alex Chen", "Your friend", "Dr. Rao")
_PHRASE = re.compile(r"\b(?:the|a|an|of|your|for|and|with) ((?:[A-Za-z]{3,} ){0,3}[A-Za-z]{4,})[.,]")


def _cut(text: str, generator: random.Random) -> str:
    cut = text[: generator.randint(len(text) // 8 + 1, len(text) - 3)]
    if generator.random() < 0.6 and " " in cut:
        cut = cut.rpartition(" ")[0]
    return cut.rstrip() + "..." * (generator.random() < 0.04)


def _with_layout(text: str, sentences: list[str], phrases: list[str], generator: random.Random) -> str:
    """The reply with a list, a signature, a verse or labelled values after it, which the corpora seldom have."""
    count, form = generator.randint(2, 5), generator.choice(("phrases", "bare", "full", "values", "letter", "verse"))
    if form == "letter":
        return f"{text}\n\n{generator.choice(_SIGN_OFFS)}\n{generator.choice(_SIGNATURES)}"
    items = generator.choices(phrases if form in ("phrases", "values") else sentences, k=count)
    if form == "values":
        items = [f"**{generator.choice(phrases)}**: {generator.choice((item, len(item)))}" for item in items]
    marker = "" if form == "verse" else generator.choice(("- ", "* ", "{}. ", "• "))
    ending = "." if form == "full" else ""
    lines = [marker.format(number) + item + ending for number, item in enumerate(items, 1)]
    if form == "verse" and generator.random() < 0.5:
        lines = [f"{line}," for line in lines[:-1]] + lines[-1:]
    return "\n".join([f"{text.rstrip('.!?')}:\n", *lines])


def _endings(
    replies: list[str], sentences: list[str], phrases: list[str], generator: random.Random
) -> Iterator[tuple[str, Features, bool]]:
    drops_stops = generator.choices((0, 0.15, 0.5, 1), (6, 0.5, 1, 3))[0]
    lower_case = drops_stops and generator.random() < 0.3
    cut_share = generator.choices((0.05, 0.25, 1), (4, 5, 0.3))[0] / (2 if drops_stops else 1)
    earlier_open: list[bool] = []
    for reply in replies:
        text = reply.lower() if lower_case else reply
        if not drops_stops and text[-1].isalpha() and "\n" not in text:  # People forget stops, and most bots do not.
            text += "."
        if generator.random() < 0.1:
            text = _with_layout(text, sentences, phrases, generator)
        is_cut = generator.random() < cut_share and len(text) >= 16
        # Even a careful bot may leave the stop off a figure, a name or a word or two.
        is_value = len(text) < 16 or re.search(r"(?:\d|[a-z] [A-Z]\w+)\.\Z", text)
        if is_cut:
            text = _cut(text, generator)
        elif generator.random() < max(drops_stops, 0.3 if is_value else 0.005):
            text = text.rstrip(".!? ")
        elif generator.random() < 0.02:
            text = text.rstrip(".!? ") + "..."
        prose = prose_of(text)
        if is_open := ends_open(prose):
            yield reply, ending_features(prose, earlier_open[-LOOK_BACK // 2 :]), is_cut
        earlier_open.append(is_open)


def _sides(dialogues: list[list[Turn]]) -> Iterator[list[str]]:
    """What each speaker said: a user's sentences end as a bot's do. Small corpora come round again."""
    count = 0
    for turns in dialogues * 3:
        for start in (0, 1):
            yield (side := [turn["content"] for turn in turns[start::2] if turn["content"]])
            count += len(side)
        if count > REPLIES_A_SOURCE:
            return


def cut_classifier(corpora: Corpora) -> Linear:
    generator = random.Random(0)
    sides = [side for dialogues in corpora.values() for side in _sides(dialogues)]
    texts = sorted({text for side in sides for text in side})
    sentences = [text[:-1] for text in texts if re.fullmatch(r"[A-Z][^.!?\n]{15,90}\w\.", text)]
    phrases = [phrase.capitalize() for text in texts for phrase in _PHRASE.findall(text)]
    copies: dict[str, int] = {}
    rows, labels = [], []
    for side in sides:
        for reply, features, is_cut in _endings(side, sentences, phrases, generator):
            copies[reply] = copies.get(reply, 0) + 1
            if copies[reply] <= MOST_COPIES:
                rows.append(features)
                labels.append(is_cut)
    matrix, names = feature_matrix(rows, fewest=3)
    fitted = fit(matrix, np.array(labels), penalty=4)
    fitted[-1] -= MARGIN
    return to_linear(fitted[:, None], names, 30_000)
