"""What a reader may be told, and how it reports."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

logger = logging.getLogger("dialoflow")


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
        left_out: Counts of everything that was read and is in no dialogue.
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
    left_out: Counter[str] = field(default_factory=Counter)

    def reject(self, where: str, cause: object) -> None:
        if not self.skip_bad_records:
            raise DialogueError(f"{where}: {cause}. (--skip-bad-records counts such records and goes on.)")
        self.left_out["bad records"] += 1
        if self.left_out["bad records"] <= 5:
            logger.warning(f"Skipped {where}: {cause}")


def plain_name(name: object) -> str:
    """A column or speaker name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def report_left_out(left_out: Counter[str], label: str = "Left out") -> None:
    if counts := [f"{what}: {count:,}" for what, count in left_out.items() if count]:
        logger.warning(f"{label}: {'; '.join(counts)}")


def find_column(columns: Iterable[str], chosen: str | None, usual: tuple[str, ...]) -> str | None:
    """The chosen column, or else the first of the usual names that is there."""
    by_name = {plain_name(column): column for column in columns}
    return next((by_name[name] for name in ([plain_name(chosen)] if chosen else usual) if name in by_name), None)
