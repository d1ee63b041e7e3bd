"""Say in a line why a run failed, where the cause is the input or the machine and not a fault of ours."""

import errno
import re
import sys
from collections.abc import Iterator

_EXTRAS = {
    "matplotlib": "plot",
    "duckdb": "reddit",
    "markdown_it": "reddit",
    "pycocoevalcap": "meteor",
    "nltk": "paper",
    "peft": "lora",
    "onnx": "int8",
    "onnxruntime": "int8",
}
# Libraries in C++ and Rust (torch, safetensors, tokenizers, DuckDB, ONNX Runtime) give the cause as text alone.
_NO_DISK = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|not enough (space on the disk|disk space)"
    r"|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+|iostream error|max_temp_directory_size",
    re.IGNORECASE,
)
_NO_MEMORY = re.compile(
    r"out of memory|not enough memory|(can't|cannot|failed to|unable to) allocate|bad_alloc|bad allocation",
    re.IGNORECASE,
)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _has_cause(error: BaseException, numbers: tuple[int, ...], words: re.Pattern[str]) -> bool:
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno in numbers
    # A ValueError may quote a log, in which a bot says "out of memory".
    return not isinstance(error, ValueError | LookupError) and words.search(str(error)) is not None


def _missing_package(package: str) -> str:
    if _EXTRAS[package] == "int8" and sys.version_info >= (3, 15):
        return (
            "int8 and int4 need onnxruntime, which has no build for Python 3.15. Use Python 3.14, or another --dtype."
        )
    return f'this needs {package}. In a clone of dialoflow, run: pip install ".[{_EXTRAS[package]}]"'


def explain(error: Exception, memory_advice: str = "") -> str | None:
    """What to tell the user, or None for an error that needs its traceback."""
    for cause in _causes(error):
        if _has_cause(cause, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _NO_DISK):
            where = f" for {cause.filename}" if isinstance(cause, OSError) and cause.filename else ""
            return f"no space is left on the disk{where}. What was finished is kept: free some, and run this again."
        if isinstance(cause, MemoryError) or _has_cause(cause, (errno.ENOMEM,), _NO_MEMORY):
            return f"out of memory. What was finished is kept: free some, and run this again. {memory_advice}".strip()
    if isinstance(error, ModuleNotFoundError) and (package := (error.name or "").partition(".")[0]) in _EXTRAS:
        return _missing_package(package)
    if isinstance(error, ValueError | OSError | FloatingPointError) or type(error).__name__ == "SafetensorError":
        return str(error)
    return None
