"""Draw one conversation's contexts in two dimensions."""

import argparse

from dialoflow_cli import options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_input(parser)
    parser.add_argument("--backbone", metavar="DIR", help="as for `score`")
    parser.add_argument("--id", help="the dialogue to draw (default: the first)")
    parser.add_argument("--method", default="tsne", choices=["tsne", "pca"])
    parser.add_argument("--output", required=True, help="a .png, .svg or .pdf file")


def run(args: argparse.Namespace) -> None:
    from dialoflow.reports.trajectory import pick_dialogue, plot_trajectory
    from dialoflow.scoring.flow import FlowScorer

    model = options.take_model(args)
    row = pick_dialogue(args.input, reading_flags.read_options(args), args.id)
    # A picture of the contexts claims nothing about quality, and is how one looks into a model that failed the test.
    scorer = FlowScorer.from_pretrained(
        model, dtype=args.dtype, allow_unvalidated=True, device=args.device, backbone=args.backbone
    )
    plot_trajectory(scorer.read([row])[0], args.method, row["id"], args.output)
