"""What a reader may be told, and how it reports."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, Self

logger = logging.getLogger("dialoflow")

type Record = Mapping[str, Any]  # As a log has it: any keys, any values.
type Records = Iterator[tuple[str, Any]]  # Where each stands, and the record or the error of one that is broken.
type Topic = Literal["format", "speakers", "order"]

ROW_ORDERS = ("oldest-first", "newest-first")
DATE_ORDERS = ("dmy", "mdy")


class DialogueError(ValueError):
    """Input that cannot be read. The message names the file, the record and the cause."""


@dataclass
class ReadOptions:
    """
    Attributes:
        bot_role: The bot's speaker name. All other speakers are then the user.
        messages_column: The column that holds a whole dialogue.
        id_column, speaker_column, text_column: The columns or message keys of those.
        split, dataset_config_name, dataset_revision: The split, subset and commit or tag of a Hub data set.
        skip_bad_records: Count a bad record and go on, instead of stopping.
        keep_spacing: Leave DailyDialog's text pre-tokenised.
        user_column, reply_column: The two sides of a row that holds an exchange.
        system_column: The column that tells apart the conversations of one id.
        order_column: The column of turn numbers or times that orders a conversation's rows.
        row_order: `oldest-first` or `newest-first`: the rows stand in that order, whatever their columns say.
        date_order: `dmy` or `mdy`, for dates such as 01/02/2024.
        left_out: Counts of everything that was read and is in no dialogue.
        understood: If given, counts of what the reader decided, which `inspect` shows.
    """

    bot_role: str | None = None
    messages_column: str | None = None
    id_column: str | None = None
    speaker_column: str | None = None
    text_column: str | None = None
    split: str = "train"
    skip_bad_records: bool = False
    keep_spacing: bool = False
    dataset_config_name: str | None = None
    dataset_revision: str | None = None
    user_column: str | None = None
    reply_column: str | None = None
    system_column: str = "system"
    order_column: str | None = None
    row_order: str | None = None
    date_order: str | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    understood: Counter[tuple[Topic, str]] | None = None

    def __post_init__(self) -> None:
        for name, choices in (("row_order", ROW_ORDERS), ("date_order", DATE_ORDERS)):
            if getattr(self, name) not in (None, *choices):
                raise ValueError(f"{name} is {' or '.join(choices)}, not {getattr(self, name)!r}.")

    def uncounted(self) -> Self:
        """The same options, for a second look at records that are counted elsewhere."""
        return replace(self, left_out=Counter(), understood=None)

    def note(self, topic: Topic, decision: str, count: int = 1) -> None:
        if self.understood is not None:
            self.understood[topic, decision] += count

    def reject(self, where: str, cause: object) -> None:
        if not self.skip_bad_records:
            raise DialogueError(f"{where}: {cause}. (--skip-bad-records counts such records and goes on.)")
        self.left_out["bad records"] += 1
        if self.left_out["bad records"] <= 5:
            logger.warning(f"Skipped {where}: {cause}")


@lru_cache(maxsize=4096)
def plain_name(name: str | None) -> str:
    """A column or speaker name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name or "").casefold())


def report_left_out(left_out: Counter[str], label: str = "Left out") -> None:
    if counts := [f"{what}: {count:,}" for what, count in left_out.items() if count]:
        logger.warning(f"{label}: {'; '.join(counts)}")


def find_column(columns: Iterable[str], chosen: str | None, usual: tuple[str, ...]) -> str | None:
    """The chosen column, or else the first of the usual names that is there."""
    by_name = {plain_name(column): column for column in columns}
    return next((by_name[name] for name in ([plain_name(chosen)] if chosen else usual) if name in by_name), None)
