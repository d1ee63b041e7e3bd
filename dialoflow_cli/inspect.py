"""Show what the reader understands of a log, without loading a model."""

import argparse

from dialoflow_cli import options, reading_flags

_QUICK_LOOK = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading_flags.add_input(parser)
    parser.add_argument("--system-column", default="system", help="tells apart the conversations of one id")
    parser.add_argument("--all", action="store_true", help=f"read on past the first {_QUICK_LOOK:,} conversations")
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from dialoflow.data.inspection import describe, inspect

    found = inspect(args.input, reading_flags.read_options(args), None if args.all else _QUICK_LOOK)
    options.print_summary(args, found, describe(found))
