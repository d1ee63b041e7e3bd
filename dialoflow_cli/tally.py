"""Count the answers on filled sheets, with a sign test."""

import argparse

from dialoflow_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", help="the key of `dialoflow sheet`")
    parser.add_argument("sheets", nargs="+", help="one a judge")
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from dialoflow.evaluation.study import tally, tally_text

    found = tally(args.key, args.sheets)
    options.print_summary(args, found, tally_text(found))
