"""Measure agreement with ratings, beside the baselines of turn count and reply length.

`correlate MODEL INPUT...` scores the input. With --scores or --score-column, give INPUT alone.
"""

import argparse

from dialoflow_cli import options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "dialoflow correlate [MODEL] INPUT... [flags]"
    reading_flags.add_input(parser)
    options.add_hardware(parser)
    options.add_metric(parser)
    options.add_rating(parser)
    options.add_json(parser)
    parser.add_argument("--scores", action="append", default=[], metavar="FILE", help="an output of `dialoflow score`")
    parser.add_argument("--score-column", action="append", default=[], help="scores that stand in the input")
    parser.add_argument("--lower-is-better", action="store_true", help="of --score-column; `flow` is known to be")
    parser.add_argument("--half", choices=["even", "odd"], help="of each system's rated dialogues, counting from 0")


def run(args: argparse.Namespace) -> None:
    has_scores = args.scores or args.score_column
    if not has_scores and len(args.input) < 2:
        raise ValueError("give MODEL INPUT, or INPUT with --scores or --score-column")
    from dialoflow.analysis.answers import agreement_text
    from dialoflow.scoring.logs import correlate

    scorer = None if has_scores else options.log_scorer(args, args.input.pop(0))
    columns: dict[str, int | None] = dict.fromkeys(args.score_column, -1 if args.lower_is_better else None)
    reading = reading_flags.read_options(args)
    found = correlate(
        args.input, reading, scorer, args.scores, columns, args.rating_column, args.system_column, args.half
    )
    options.print_summary(args, found, agreement_text(found))
