"""Parse the command line, run one command, and turn bad input into a message."""

import argparse
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from dialoflow_cli.options import flag
from dialoflow_cli.paths import command_paths

COMMANDS = (
    "train",
    "generate",
    "chat",
    "inspect",
    "score",
    "compare",
    "correlate",
    "calibrate",
    "plot",
    "evaluate",
    "sheet",
    "tally",
    "experiments",
    "convert",
    "export",
    "reddit",
)
_INFERENCE_COMMANDS = ("generate", "chat", "score", "compare", "correlate", "calibrate", "plot")
_PASS_FLAGS_ON = ("train", "experiments")
_MEMORY_FLAGS = ("batch_tokens", "batch_size", "memory_limit")


class _CommandParser(argparse.ArgumentParser):
    """Flags may stand between a command's names, as in `score MODEL --json INPUT`."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        if self.prog.rpartition(" ")[2] in _PASS_FLAGS_ON:  # The values of those flags would pass for names.
            return super().parse_known_args(args, namespace)
        return self.parse_known_intermixed_args(args, namespace)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dialoflow", description="Train DialoFlow, talk to it, and score chatbot logs."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser)
    for name in COMMANDS:
        module = import_module(f"dialoflow_cli.{name}")
        summary = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    _use_utf8()
    parser = build_parser()
    args, unknown = parser.parse_known_args(words)
    if args.command == "train":  # Its flags are `TrainingArguments`, which only transformers knows.
        args.words = words[1:]
        if not args.words:
            parser.error("train needs a recipe, or --train_file and --output_dir")
    elif args.command == "experiments":
        args.words = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return args


def _use_utf8() -> None:
    """Python 3.14 gives a pipe or a file the locale's encoding, which on Windows lacks most characters."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(io.UnsupportedOperation):  # The caller has read from it already.
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _run(args: argparse.Namespace) -> int:
    from dialoflow.runtime.files import sole_writer
    from dialoflow.runtime.processes import is_first_process
    from dialoflow.runtime.tables import printable

    logger = logging.getLogger("dialoflow")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stderr)], False
    logger.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    paths = command_paths(args)
    paths.refuse_clashes()
    with ExitStack() as stack:
        as_written = warnings.formatwarning  # Matplotlib's warnings quote the characters that its font lacks.
        stack.callback(setattr, warnings, "formatwarning", as_written)
        warnings.formatwarning = lambda *warning: printable(as_written(*warning))  # type: ignore[assignment]
        for folder in paths.run_folders if is_first_process() else ():
            stack.enter_context(sole_writer(folder))
        status = args.run(args) or 0
    sys.stdout.flush()  # At exit, a full disk would go unexplained.
    return status


def _report(error: Exception, args: argparse.Namespace) -> None:
    from dialoflow.runtime.failures import explain
    from dialoflow.runtime.tables import printable

    flags = [flag(name) for name in _MEMORY_FLAGS if name in args] + ["--per_device_train_batch_size"] * (
        "words" in args
    )
    advice = f"Or try another {flags[0]}." if flags else ""
    if (message := explain(error, advice)) is None:
        print(printable("".join(traceback.format_exception(error))), end="", file=sys.stderr)
        message = str(error)
    print(f"dialoflow {args.command}: error: {printable(message)}", file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Or Python would try it again at exit, and print that error too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _status_of(args: argparse.Namespace) -> int:
    try:
        return _run(args)
    except BrokenPipeError:
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # Python would exit with 1, which `compare` keeps for its verdict.
        if os.environ.get("DIALOFLOW_TRACEBACK"):
            raise
        _report(error, args)
        return 2
    finally:
        _drop_unwritable_output()


def main(words: Sequence[str] | None = None) -> int:
    """Run a command within a program that goes on afterwards."""
    return _status_of(_parse(list(sys.argv[1:] if words is None else words)))


def program() -> int:
    """The `dialoflow` executable, which has the process to itself."""
    args = _parse(sys.argv[1:])
    from dialoflow.runtime.own_process import run_in_own_process

    return run_in_own_process(lambda: _status_of(args), for_inference=args.command in _INFERENCE_COMMANDS)
