"""Score replies against references: NIST, BLEU, METEOR, Entropy, Dist and length.

With several files of replies, each is tested against the first.
"""

import argparse

from dialoflow_cli import options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("test_set", help="contexts with references")
    parser.add_argument("replies", nargs="+", help="outputs of `dialoflow generate`, or text with a reply a line")
    reading_flags.add_reading(parser)
    options.add_json(parser)
    parser.add_argument("--preset", choices=["dailydialog", "reddit"], help="the paper's tokenisation of replies")
    parser.add_argument("--meteor", action="store_true", help="add METEOR 1.5, which needs Java")
    parser.add_argument("--plot", metavar="IMAGE", help="draw the scores by the length of the history")


def run(args: argparse.Namespace) -> None:
    from dialoflow.evaluation.reply_files import evaluate_replies, evaluation_text, read_test_set

    contexts = read_test_set(args.test_set, reading_flags.read_options(args))
    found = evaluate_replies(contexts, args.replies, args.preset, args.meteor)
    options.print_summary(args, found, evaluation_text(found))
    if args.plot:
        from dialoflow.reports.history import plot_by_history

        plot_by_history(found, args.plot)
