"""Fit the scores to your own ratings, for `score --calibration`."""

import argparse

from dialoflow_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_input(parser)
    options.add_scoring(parser)
    options.add_rating(parser)
    options.add_json(parser)
    parser.add_argument("--output", required=True, help="the calibration's file, such as head.safetensors")


def run(args: argparse.Namespace) -> None:
    from dialoflow.analysis.agreement import RatedLog, agreement_text
    from dialoflow.analysis.calibrate import calibrate

    logs = options.log_scorer(args, options.take_model(args))
    log = RatedLog(args.input, logs.options, args.rating_column, args.system_column)
    try:
        calibration, found = calibrate(log, logs.read_and_score, logs.scorer.weights)
    finally:
        logs.report()
    calibration.save(args.output)
    options.print_summary(args, found, agreement_text(found))
