"""Measure agreement with ratings, beside the baselines of length.

The input is scored, unless --scores or --score-column gives scores and no MODEL is named.
"""

import argparse

from dialoflow_cli import options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_input(parser)
    options.add_metric(parser)
    options.add_rating(parser)
    options.add_json(parser)
    parser.add_argument("--scores", action="append", default=[], metavar="FILE", help="an output of `dialoflow score`")
    parser.add_argument("--score-column", action="append", default=[], help="scores that stand in the input")
    parser.add_argument("--lower-is-better", action="store_true", help="of --score-column; `flow` is known to be")
    parser.add_argument("--half", choices=["even", "odd"], help="of each system's rated dialogues, counting from 0")


def run(args: argparse.Namespace) -> None:
    from dialoflow.analysis.agreement import RatedLog, agreement_text
    from dialoflow.analysis.correlate import correlate
    from dialoflow.data.options import report_left_out

    model = options.take_model(args)
    must_score = model or args.calibration or not (args.scores or args.score_column)
    logs = options.log_scorer(args, model) if must_score else None
    log = RatedLog(args.input, reading_flags.read_options(args), args.rating_column, args.system_column)
    columns = dict.fromkeys(args.score_column, -1 if args.lower_is_better else None)
    try:
        found = correlate(log, logs.read_and_score if logs else None, args.scores, columns, args.half)
    finally:
        report_left_out(log.options.left_out)
    if logs:
        logs.report()
    options.print_summary(args, found, agreement_text(found))
