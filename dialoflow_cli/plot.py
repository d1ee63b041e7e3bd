"""Draw one conversation's contexts in two dimensions."""

import argparse

from dialoflow_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_input(parser)
    parser.add_argument("--id", help="the dialogue to draw (default: the first)")
    parser.add_argument("--method", default="tsne", choices=["tsne", "pca"])
    parser.add_argument("--output", required=True, help="a .png, .svg or .pdf file")


def run(args: argparse.Namespace) -> None:
    from dialoflow.data.files import refuse_to_replace
    from dialoflow.reports.trajectory import pick_dialogue, plot_trajectory
    from dialoflow.scoring.flow import FlowScorer

    refuse_to_replace(args.input, args.output)
    row = pick_dialogue(args.input, options.read_options(args), args.id)
    # A picture of the contexts claims nothing about quality, and is how one looks into a model that failed the test.
    scorer = FlowScorer.from_pretrained(args.model, dtype=args.dtype, allow_unvalidated=True, device=args.device)
    plot_trajectory(scorer.read([row], with_states=True)[0], args.method, row["id"], args.output)
