"""Files and folders that appear whole or not at all, and that one run writes at a time."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def is_stream(path: str | Path) -> bool:
    """A pipe or a device, which is written to but never replaced, locked or resumed."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def naming(path: str | Path) -> Iterator[None]:
    """Have a failed write name `path`. Python names no file then, or else a scratch file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def sole_writer(path: str | Path) -> Iterator[None]:
    """Refuse a second run on this file or folder while the block lasts. A killed run's lock ends with it."""
    from filelock import FileLock, Timeout

    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    home = target.parent if os.access(target.parent, os.W_OK) else Path(tempfile.gettempdir())
    name = target.name if home == target.parent else str(target)
    marker = home / f".dialoflow-{hashlib.sha256(os.fsencode(os.path.normcase(name))).hexdigest()[:12]}.lock"
    lock = FileLock(marker, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another run is writing {path}. Wait for it to end, or write somewhere else.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # While it is held, or a run that starts now would lose its lock. Windows refuses.
            marker.unlink()
        lock.release()


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def write_whole(path: str | Path, content: str | bytes) -> None:
    """Text is written as UTF-8. If writing fails, the file stays as it was."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with naming(path):
        if is_stream(path):
            Path(path).write_bytes(data)
            return
        target = Path(path).resolve()
        scratch = _scratch_beside(target)
        try:
            scratch.write_bytes(data)
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: str | Path) -> Iterator[Path]:
    """A scratch folder that becomes `path` if the block ends well. `path` must be new or empty."""
    target = Path(path).resolve()
    with sole_writer(path):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise ValueError(f"{path} exists and is not an empty folder. Choose another, or remove it.")
        scratch = _scratch_beside(target)
        scratch.mkdir()
        try:
            yield scratch
            if target.exists():  # Windows renames nothing onto a folder.
                target.rmdir()
            scratch.rename(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
