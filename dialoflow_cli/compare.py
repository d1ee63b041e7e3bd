"""Say whether a candidate system differs from a baseline.

Give MODEL and two logs, or two outputs of `dialoflow score`. The exit code is 1 if --fail-if holds, and 2 on an error.
"""

import argparse

from dialoflow_cli import options, reading_flags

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
    parser.add_argument("--fail-if", default="worse", choices=list(_FAILING_VERDICTS))


def run(args: argparse.Namespace) -> int:
    if not args.margin >= 0:
        raise ValueError("--margin cannot be negative.")
    from dialoflow.analysis.answers import compare, comparison_text
    from dialoflow.scoring.logs import stored_results

    sources = (args.baseline, args.candidate)
    if args.model:
        logs = options.log_scorer(args, args.model)
        baseline, candidate = ([result for _, result in logs.scored(source)] for source in sources)
    else:
        baseline, candidate = map(stored_results, sources)
    comparison = compare(baseline, candidate, args.paired, args.margin)
    options.print_summary(args, comparison, comparison_text(comparison))
    return int(comparison["verdict"] in _FAILING_VERDICTS[args.fail_if])
