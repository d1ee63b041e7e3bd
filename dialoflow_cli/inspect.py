"""Show what the reader understands of a file, without loading a model."""

import argparse

from dialoflow_cli import reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading_flags.add_input(parser)


def run(args: argparse.Namespace) -> None:
    from dialoflow.data.loading import read_dialogues

    print(next(read_dialogues(args.input, reading_flags.read_options(args))))
