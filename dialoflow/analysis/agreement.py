"""How well scores agree with ratings, by dialogue and by system."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Literal, TypedDict, cast

from dialoflow.analysis.correlations import Correlations, correlations
from dialoflow.analysis.intervals import MIN_FOR_INTERVAL
from dialoflow.analysis.metrics import label
from dialoflow.data.files import Source
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.data.ratings import USUAL_RATINGS, rating_of, system_of
from dialoflow.data.records import Dialogue
from dialoflow.data.results import Result
from dialoflow.data.turns import Turn, content_digest, reply_indices
from dialoflow.runtime.tables import printable, text_table, with_interval

if TYPE_CHECKING:  # Saved scores are correlated without NumPy.
    from dialoflow.models.reading import Reading

type Level = Literal["by_system", "by_dialogue"]
type ReadAndScore = Callable[[list[Dialogue]], Sequence[tuple[Reading | None, Result]]]

CHUNK_DIALOGUES = 256  # Scored at a time.
BASELINES = ("turn_count", "reply_length", "user_length")


class Agreement(TypedDict):
    dialogues: int  # Different ones.
    copies: int
    systems: int
    metrics: dict[str, dict[Level, Correlations]]  # Signed so that positive agrees.
    note: str
    signature: str


@dataclass
class Rated:
    content: str
    system: str
    rating: float
    scores: dict[str, float]


def length_baselines(turns: Sequence[Turn]) -> dict[str, float]:
    replies = [len(turns[at]["content"].split()) for at in reply_indices(turns)]
    requests = [len(turn["content"].split()) for turn in turns if turn["role"] == "user"]
    return {"turn_count": len(turns), "reply_length": fmean(replies or [0]), "user_length": fmean(requests or [0])}


@dataclass
class RatedLog:
    """Log files with ratings, and how to read them."""

    source: Source
    options: ReadOptions
    rating_column: str | None = None
    system_column: str = "system"

    def __iter__(self) -> Iterator[tuple[Dialogue, Rated]]:
        """Each rated dialogue, with its lengths as the first scores."""
        found = False
        for row in cast(Iterator[Dialogue], read_dialogues(self.source, self.options)):
            if (rating := rating_of(row, self.rating_column, self.options.left_out)) is None:
                self.options.left_out["dialogues without a rating"] += 1
                continue
            found, turns = True, row["messages"]
            yield row, Rated(content_digest(turns), system_of(row, self.system_column), rating, length_baselines(turns))
        if not found:
            columns = self.rating_column or ", ".join(USUAL_RATINGS)
            raise ValueError(f"No dialogue has a rating in {columns}. Name it with --rating-column.")


def merged(items: Iterable[Rated], key: Callable[[Rated], Hashable]) -> list[Rated]:
    """One item for each key, with the mean rating and scores. It takes the first one's content and system."""
    groups: dict[Hashable, list[Rated]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)

    def mean(values: list[float]) -> float:
        return values[0] if len(set(values)) == 1 else fmean(values)  # Rounding must not break a tie.

    return [
        Rated(
            first.content,
            first.system,
            mean([item.rating for item in (first, *others)]),
            {name: mean([item.scores[name] for item in (first, *others)]) for name in first.scores},
        )
        if others
        else first
        for first, *others in groups.values()
    ]


def agreement(items: Sequence[Rated], signs: Mapping[str, int], signature: str, note: str = "") -> Agreement:
    """The correlations of each score in `signs`, and of the baselines. Copies count once, with their mean rating."""
    dialogues = merged(items, lambda item: item.content)
    if len(dialogues) < MIN_FOR_INTERVAL:
        raise ValueError(
            f"A correlation needs {MIN_FOR_INTERVAL} different dialogues with a rating and scores "
            f"({', '.join(signs) or 'none was found for them'}); there are {len(dialogues)}."
        )
    systems = merged(merged(items, lambda item: (item.system, item.content)), lambda item: item.system)
    levels: dict[Level, list[Rated]] = {"by_dialogue": dialogues, "by_system": systems}
    return {
        "dialogues": len(dialogues),
        "copies": len(items) - len(dialogues),
        "systems": len(systems),
        "metrics": {
            label(name): {
                level: correlations([sign * item.scores[name] for item in group], [item.rating for item in group])
                for level, group in levels.items()
            }
            for name, sign in [*signs.items(), *((name, 1) for name in BASELINES if name not in signs)]
        },
        "note": note,
        "signature": signature,
    }


def agreement_text(found: Agreement) -> str:
    has_systems = found["systems"] >= MIN_FOR_INTERVAL
    levels: list[Level] = ["by_system", "by_dialogue"] if has_systems else ["by_dialogue"]
    header = ["", *(f"{kind} {level.replace('_', ' ')}" for level in levels for kind in ("Pearson", "Spearman"))]
    rows = [
        [name, *(with_interval(each, 3) for at in levels for each in (cells[at]["pearson"], cells[at]["spearman"]))]
        for name, cells in found["metrics"].items()
    ]
    copies = f", and {found['copies']:,} copies that count with them" if found["copies"] else ""
    systems = f"{found['systems']} system{'s' * (found['systems'] != 1)}"
    lines = [
        text_table([header, *rows]),
        f"{found['dialogues']:,} dialogues of {systems}{copies}. Positive agrees with the ratings; [95%].",
        "" if has_systems or found["systems"] == 1 else f"A correlation by system needs {MIN_FOR_INTERVAL} systems.",
        found["note"],
        printable(found["signature"]),
    ]
    return "\n".join(filter(None, lines))
