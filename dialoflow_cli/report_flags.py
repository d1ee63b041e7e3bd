"""The flags with which `score` and `compare` write reports."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, TextIO

from dialoflow_cli import options

if TYPE_CHECKING:
    from dialoflow.reports.answer import Answer
    from dialoflow.reports.reporter import Reporter


def add_reports(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reports")
    group.add_argument("--report", metavar="HTML", help="write a page with the answer and every conversation")
    group.add_argument("--summary", metavar="FILE", help="write a short answer in Markdown, for a pull request")
    group.add_argument(
        "--by",
        action="append",
        default=[],
        dest="by_column",
        metavar="COLUMN",
        help="also give the score for each value of this column, such as `intent` or `metadata.plan`; repeatable",
    )


def reporter(args: argparse.Namespace) -> Reporter:
    from dialoflow.reports.reporter import Reporter

    return Reporter(args.report, args.summary, args.by_column)


def print_answer(
    args: argparse.Namespace, figures: Mapping[str, object], text: str, answer: Answer, file: TextIO | None = None
) -> None:
    from dialoflow.reports.reporter import refuse_absent_columns, with_breakdowns

    options.print_summary(args, *with_breakdowns(figures, text, answer), file)
    refuse_absent_columns(answer)
