"""Tell whole checkpoints from those that a kill cut short."""

import shutil
from pathlib import Path

WHOLE_MARK = "checkpoint_is_whole"


def all_checkpoints(folder: str | Path) -> list[Path]:
    found = [path for path in Path(folder).glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
    return sorted(found, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def last_whole_checkpoint(folder: str | Path) -> Path | None:
    return next((path for path in reversed(all_checkpoints(folder)) if (path / WHOLE_MARK).exists()), None)


def remove_checkpoint(path: Path) -> None:
    (path / WHOLE_MARK).unlink(missing_ok=True)
    shutil.rmtree(path)
