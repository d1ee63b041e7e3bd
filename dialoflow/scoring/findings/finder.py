"""The findings of each reply, from the turns before it and the user's answer."""

from collections.abc import Sequence

from numpy.typing import NDArray

from dialoflow.data.results import Finding
from dialoflow.data.turns import Turn, is_blank, reply_indices
from dialoflow.scoring.findings.language import differ, language_chances
from dialoflow.scoring.findings.text import prose_of

LOOK_BACK = 24  # Turns.


def findings_of(turns: Sequence[Turn], index: int, vectors: Sequence[NDArray] | NDArray | None = None) -> list[Finding]:
    """The findings of the reply `turns[index]`. Reads the `LOOK_BACK` turns before it, and the next, if any."""
    if is_blank(turns[index]["content"]):
        return ["empty"]
    languages = (language_chances(prose_of(turn["content"])) for turn in (turns[index - 1], turns[index]))
    return ["other_language"] if differ(*languages) else []


def find(turns: Sequence[Turn], vectors: NDArray | None = None) -> dict[int, list[Finding]]:
    """The findings of every reply, by its index. `vectors` are the turns' unit-length all-MiniLM-L6-v2 vectors."""
    return {index: findings_of(turns, index, vectors) for index in reply_indices(turns)}
