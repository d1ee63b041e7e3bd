"""The model-written examples, and the variants made from them."""

import random
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent / "examples"
_OPENINGS = {
    "error_text": ("Error: ", "Sorry. ", "[bot] ", "Oops: ", "Failed: "),
    "canned_fallback": ("Sorry! ", "Hmm. ", "I apologize. ", "Oh dear. ", "Thanks for asking. ", "Um, "),
    "complaint": ("No. ", "Ugh. ", "What? ", "Wow. ", "lol ", "Dude, ", "Sorry, but ", "ok ", "Hmm, "),
}
_ANY_OPENING = ("Oh, ", "Okay. ", "Well, ", "Great. ", "Sorry, ")
_MISSING_VALUES = ("undefined", "null", "NaN", "None")


class Example(NamedTuple):
    text: str
    speaker: str  # "bot" or "user"
    kind: str  # A field of `Kinds`, or "other".
    group: str  # Wordings that are held out together. Empty for real turns.
    is_variant: bool = False


def written() -> list[Example]:
    """A file holds one kind: an example a line, under headings that name the groups."""
    examples = []
    for path in sorted(FOLDER.glob("*/*.txt")):
        for section in f"\n{path.read_text(encoding='utf-8')}".split("\n# ")[1:]:
            group, *lines = section.splitlines()
            texts = (line.replace("\\n", "\n").replace("\\t", "\t") for line in lines)
            examples += [Example(text, path.parent.name, path.stem, group) for text in texts]
    return examples


def _without_a_value(text: str, generator: random.Random) -> str | None:
    words = text.split()
    values = [i for i, word in enumerate(words) if i and words[i - 1].isalpha() and word[0].isdigit()]
    if not values or len(words) > 25:
        return None
    words[generator.choice(values)] = generator.choice(_MISSING_VALUES)
    return " ".join(words)


def variants(examples: list[Example], real: list[Example], generator: random.Random) -> list[Example]:
    """Examples with another opening, without punctuation, or joined to a second one or to a real turn."""
    short = {
        speaker: [turn.text for turn in real if turn.speaker == speaker and 30 < len(turn.text) < 100]
        for speaker in ("bot", "user")
    }
    offers = [example.text for example in examples if example.group == "anything else"]
    made = []
    for example in examples:
        text, kind, turn = example.text, example.kind, generator.choice(short[example.speaker])
        peer = generator.choice([peer.text for peer in examples if peer[1:] == example[1:]])
        texts = [generator.choice(_OPENINGS.get(kind, _ANY_OPENING)) + text, text.lower().rstrip(".!?")]
        if kind in _OPENINGS:
            texts.append(f"{text} {peer}")
        if kind == "complaint":
            texts.append(f"{text} {turn}")
        elif kind == "canned_fallback":
            texts.append(f"{text} {generator.choice(offers)}")
        made += [example._replace(text=text, is_variant=True) for text in texts]
        if kind in ("greeting", "assent"):  # With something new after it, it is more than that.
            made.append(example._replace(text=f"{text} {turn}", kind="other", is_variant=True))
    broken = [*filter(None, (_without_a_value(turn, generator) for turn in short["bot"]))]
    return made + [Example(text, "bot", "error_text", "values in sentences", True) for text in broken[:100]]
