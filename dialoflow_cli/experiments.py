"""Train the paper's systems on one budget and compare their replies.

It takes a recipe and the flags of `dialoflow train`. Run it again to go on after a stop.
"""

import argparse

from dialoflow_cli import options

SYSTEMS = ("flat", "paper", "no-influence", "no-extra-losses", "default")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="such as recipes/experiments.yaml")
    parser.add_argument("--test_set", default="dailydialog_multiref/multireftest.json", help="within --data_dir")
    parser.add_argument("--test_dialogues", type=options.positive, help="reply to a sample of this many (default: all)")
    parser.add_argument("--systems", nargs="+", default=SYSTEMS, choices=SYSTEMS, help="the first is the baseline")
    parser.add_argument("--flat_model", help="where the flat system starts, such as a DialoGPT checkpoint")
    parser.add_argument("--meteor", action="store_true", help="add METEOR 1.5, which needs Java")
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from dialoflow.evaluation.experiments import experiments_text, run_experiments

    words = [args.recipe, *args.words]
    found = run_experiments(words, args.test_set, args.systems, args.flat_model, args.test_dialogues, args.meteor)
    options.print_summary(args, found, experiments_text(found))
