"""Write a blind CSV sheet on which people compare two systems' replies."""

import argparse

from dialoflow_cli import options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contexts", help="the dialogues that were replied to")
    parser.add_argument("replies", nargs=2, help="outputs of `dialoflow generate`, or text with a reply a line")
    reading_flags.add_reading(parser)
    parser.add_argument("--output", required=True, metavar="CSV", help="give each judge a copy")
    parser.add_argument("--key", required=True, metavar="JSON", help="says whose reply is which; keep it from them")
    parser.add_argument("--cases", type=options.positive, default=200, help="default 200")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> None:
    from dialoflow.evaluation.matching import read_contexts
    from dialoflow.evaluation.study import write_sheet

    contexts = read_contexts(args.contexts, reading_flags.read_options(args))
    count = write_sheet(contexts, args.replies, args.output, args.key, args.cases, args.seed)
    print(f"{args.output} has {count:,} of the {len(contexts):,} contexts.")
