"""Score chatbot logs by turn, dialogue and system.

Each dialogue's result is a JSON line on standard output, and the systems' summary goes to standard error.
With --output or --json, standard output has the summary alone.
"""

import argparse
import sys

from dialoflow_cli import options, report_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_input(parser)
    options.add_metric(parser)
    options.add_json(parser)
    parser.add_argument("--output", help="for the results. A stopped run goes on from where this file ends")
    parser.add_argument("--overwrite", action="store_true", help="start --output afresh")
    report_flags.add_reports(parser)


def run(args: argparse.Namespace) -> None:
    from dialoflow.analysis.summary import summarise, summary_text
    from dialoflow.reports.reporter import by_system

    logs, reporter = options.log_scorer(args, options.take_model(args)), report_flags.reporter(args)
    lines_on_stdout = not args.output and not args.json
    conversations = reporter.scored(logs, args.input, args.output, args.overwrite, lines_on_stdout)
    kept = list(conversations) if reporter.is_wanted else []
    summary = summarise(conversation.result for conversation in kept or conversations)
    if reporter.is_main_process:
        answer = reporter.write(by_system(kept))
        report_flags.print_answer(args, summary, summary_text(summary), answer, sys.stderr if lines_on_stdout else None)
