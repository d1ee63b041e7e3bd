"""Say whether a candidate system differs from a baseline.

Each side is a log, or an output of `dialoflow score`. Logs are scored by MODEL, or else by the default scorer.
The exit code is 1 if --fail-if holds, and 2 on an error.
"""

import argparse

from dialoflow_cli import options, reading_flags, report_flags

_FAILING_VERDICTS = {
    "worse": ("worse",),
    "not-better": ("worse", "no clear difference"),
    "different": ("worse", "better"),
    "never": (),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, optional=True)
    parser.add_argument("baseline")
    parser.add_argument("candidate")
    reading_flags.add_reading(parser)
    options.add_metric(parser)
    options.add_json(parser)
    parser.add_argument("--paired", action="store_true", help="dialogues with the same id had the same user")
    parser.add_argument("--margin", type=float, default=0.0, help="the least difference that counts")
    parser.add_argument(
        "--rate-margin",
        type=float,
        help="the least rise of a finding's rate that counts, from 0 to 1; default: --margin if the metric is quality",
    )
    parser.add_argument("--fail-if", default="worse", choices=list(_FAILING_VERDICTS))
    report_flags.add_reports(parser)


def run(args: argparse.Namespace) -> int:
    if not (args.margin >= 0 and (args.rate_margin or 0) >= 0):  # Now, and not after the logs have been scored.
        raise ValueError("A margin cannot be negative.")
    from dialoflow.analysis.comparison import compare, comparison_text
    from dialoflow.reports.conversations import results_of
    from dialoflow.reports.reporter import by_side

    reporter, sources = report_flags.reporter(args), (args.baseline, args.candidate)
    old, new = sides = reporter.sides(sources, lambda: options.log_scorer(args, args.model))
    comparison = compare(results_of(old), results_of(new), args.paired, args.margin, args.rate_margin)
    if reporter.is_main_process:
        answer = reporter.write(by_side(sides, sources), comparison)
        report_flags.print_answer(args, comparison, comparison_text(comparison), answer)
    return int(comparison["verdict"] in _FAILING_VERDICTS[args.fail_if])
