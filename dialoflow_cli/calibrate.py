"""Fit a supervised head to your own ratings, for `score --calibration`."""

import argparse

from dialoflow_cli import options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    reading_flags.add_input(parser)
    options.add_scoring(parser)
    options.add_rating(parser)
    options.add_json(parser)
    parser.add_argument("--output", required=True, help="the head's file, such as head.safetensors")


def run(args: argparse.Namespace) -> None:
    from dialoflow.analysis.answers import agreement_text

    found = options.log_scorer(args, args.model).calibrate(args.input, args.rating_column, args.output)
    options.print_summary(args, found, agreement_text(found))
