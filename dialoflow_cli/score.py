"""Score chatbot logs by turn, dialogue and system.

Each dialogue's result is a JSON line on standard output, and the systems' summary goes to standard error.
With --output or --json, standard output has the summary alone.
"""

import argparse
import sys

from dialoflow_cli import options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    reading_flags.add_input(parser)
    options.add_metric(parser)
    options.add_json(parser)
    parser.add_argument("--output", help="for the results. A stopped run goes on from where this file ends")
    parser.add_argument("--overwrite", action="store_true", help="start --output afresh")
    parser.add_argument("--report", metavar="HTML", help="also write a page with the systems and the worst turns")


def run(args: argparse.Namespace) -> None:
    if args.report and args.metric != "flow_score":
        raise ValueError("--report is for the Flow score.")
    from dialoflow.analysis.answers import summarise, summary_text
    from dialoflow.reports.page import Report
    from dialoflow.runtime.processes import processes

    logs = options.log_scorer(args, args.model)
    lines_on_stdout = not args.output and not args.json
    report = Report(logs.scorer) if args.report else None
    scored = logs.scored(args.input, args.output, args.overwrite, lines_on_stdout)
    summary = summarise(result for _, result in (report.watch(scored) if report else scored))
    if processes().is_main_process:
        if report:
            report.write(summary, args.report)
        options.print_summary(args, summary, summary_text(summary), sys.stderr if lines_on_stdout else None)
