"""Parse the command line, run one command, and turn bad input into a message."""

import argparse
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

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
    "reddit",
)
_EXTRAS = {"matplotlib": "plot", "sklearn": "plot", "duckdb": "reddit", "pycocoevalcap": "meteor", "nltk": "paper"}
_EXTRAS |= {"onnx": "int8", "onnxruntime": "int8"}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dialoflow", description="Train DialoFlow, talk to it, and score chatbot logs."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"dialoflow_cli.{name}")
        summary = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    parser = build_parser()
    args, unknown = parser.parse_known_args(words)
    if args.command == "train":  # Its flags are `TrainingArguments`, which only transformers knows.
        args.words = words[1:]
    elif args.command == "experiments":
        args.words = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")

    logger = logging.getLogger("dialoflow")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stderr)], False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        return args.run(args) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # Python would exit with 1, which `compare` keeps for its verdict.
        if os.environ.get("DIALOFLOW_TRACEBACK"):
            raise
        message = str(error)
        package = (error.name or "").split(".")[0] if isinstance(error, ModuleNotFoundError) else ""
        if package in _EXTRAS:
            message = f'this needs {package}. In a clone of dialoflow, run: pip install ".[{_EXTRAS[package]}]"'
        elif not isinstance(error, ValueError | OSError):
            traceback.print_exc()
    print(f"dialoflow {args.command}: error: {message}", file=sys.stderr)
    return 2
