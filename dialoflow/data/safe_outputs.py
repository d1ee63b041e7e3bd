"""Refuse, before any work is done, an output that would take the place of an input or of another output.

Files are told apart by device and inode, so links of either kind and other spellings of a path change nothing.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from dialoflow.data.files import expand
from dialoflow.data.options import ReadOptions
from dialoflow.data.own_outputs import is_own_output
from dialoflow.runtime.files import is_stream

# Loading a model looks for these, so even a new file of such a name would change it.
_MODEL_FILES = (
    *("*config.json", "model.safetensors*", "model-*.safetensors", "adapter_model.*", "pytorch_model*"),
    *("tokenizer.*", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
)
_RUN_FILES = (*_MODEL_FILES, "*.json", "*.safetensors", "*.bin", "*_dialoflow.py", "README.md")
_ADVICE = "Write somewhere else."

type _Identity = tuple[int, int] | str


def _identity(path: str | Path) -> _Identity:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _spellings(path: str | Path) -> set[Path]:
    """Where the name stands, and where it leads. They differ for a link, such as each file in the Hub's cache."""
    return {Path(path).absolute().parent.resolve() / Path(path).name, Path(path).resolve()}


def _is_named(path: Path, patterns: Iterable[str]) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns)


def _is_model_folder(folder: str | Path) -> bool:
    with suppress(OSError):
        return (
            Path(folder, "adapter_config.json").exists() or b'"model_type"' in Path(folder, "config.json").read_bytes()
        )
    return False


def _files_of(entries: Sequence[str]) -> Iterator[str | Path]:
    """What a command may read for these names of files, folders, globs and models."""
    logs: list[str] = []
    for entry in entries:
        if _is_model_folder(entry):
            yield from (path for path in Path(entry).iterdir() if not is_own_output(path))
        else:
            with suppress(ValueError, OSError):  # The command says what is wrong with its input.
                logs += [entry] if os.path.isfile(entry) else expand(entry, ReadOptions())
    if logs := list(filter(os.path.isfile, logs)):
        yield from expand(logs, ReadOptions())


def _refuse_shared_store(output: str | Path) -> None:
    """Any command may read these: a model's backbone, a data set, the weights that ship with the package."""
    from huggingface_hub.constants import HF_HUB_CACHE

    for store, name in ((HF_HUB_CACHE, "the Hub's cache"), (Path(__file__).parents[1], "the dialoflow package")):
        if any(path.is_relative_to(Path(store).resolve()) for path in _spellings(output)):
            raise ValueError(f"{output} lies in {name}, from which the inputs are read. {_ADVICE}")


def _refuse_model_file(output: str) -> None:
    """In any model's folder, since a model that is named may lead to another that is not, as to its backbone."""
    is_taken = os.path.isfile(output) and os.path.getsize(output) > 0 and not is_own_output(output)
    for path in _spellings(output):
        if (is_taken or _is_named(path, _MODEL_FILES)) and (
            model := next(filter(_is_model_folder, path.parents), None)
        ):
            raise ValueError(f"{output} is one of the inputs of the model in {model}. {_ADVICE}")


@dataclass
class CommandPaths:
    """
    Attributes:
        inputs: Names of files, folders, globs and models, grouped as they are read together.
        files: Files that are written.
        new_folders: Folders that are written, and that their command wants new or empty.
        run_folders: Folders in which a training run writes and removes files.
    """

    inputs: list[list[str]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    new_folders: list[str] = field(default_factory=list)
    run_folders: list[str] = field(default_factory=list)

    @cached_property
    def _read(self) -> dict[_Identity, str | Path]:
        return {_identity(path): path for group in self.inputs for path in _files_of(group)}

    def refuse_clashes(self) -> None:
        files = [path for path in self.files if not is_stream(path)]
        seen = set()
        for output in (*files, *self.new_folders, *self.run_folders):
            if _identity(output) in seen:
                raise ValueError(f"{output} is named for two outputs. Give each its own file.")
            seen.add(_identity(output))
            _refuse_shared_store(output)
        for output in files:
            if os.path.isdir(output):
                raise ValueError(f"{output} is a folder. Name a file to write.")
            self._refuse_input(output)
            _refuse_model_file(output)
        for folder in map(Path, self.run_folders):
            self._refuse_reading_back(folder)
            replaced = [path for path in folder.glob("*") if _is_named(path, _RUN_FILES)]
            for path in (*replaced, *folder.glob("checkpoint-*/**/*")):
                self._refuse_input(path)
                _refuse_shared_store(path)

    def _refuse_input(self, output: str | Path) -> None:
        if os.path.exists(output) and (source := self._read.get(_identity(output))):
            alias = "" if Path(source) == Path(output) else f" ({source})"
            raise ValueError(f"{output} is one of the inputs{alias}, and would be replaced. {_ADVICE}")

    def _refuse_reading_back(self, folder: Path) -> None:
        """Unlike a file of results, a run's JSON files cannot be told from data."""
        written = [folder.resolve() / name for name in ("run_settings.json", "checkpoint-1/config.json")]
        for entry in (entry for group in self.inputs for entry in group if not _is_model_folder(entry)):
            source = Path(entry).resolve()
            if any(path.is_relative_to(source) or path.full_match(source) for path in written):
                raise ValueError(f"{folder} lies in the input {entry}, so its files would be read as data. {_ADVICE}")
