"""Flags that several commands share."""

import argparse
import json
from typing import Any

_READING = ("bot_role", "messages_column", "id_column", "speaker_column", "text_column", "split")
_READING_SWITCHES = ("skip_bad_records", "keep_spacing")
_DECODING: dict[str, tuple[Any, str]] = {
    "max_new_tokens": (int, "the longest reply (default 64)"),
    "min_new_tokens": (int, "the shortest reply"),
    "num_beams": (int, "beam search with this many beams, instead of sampling"),
    "temperature": (float, "default 0.7"),
    "top_k": (int, "default 50"),
    "top_p": (float, "default 0.9"),
    "repetition_penalty": (float, "over 1 discourages the history's words"),
    "no_repeat_ngram_size": (int, "forbid repeats of this many tokens"),
    "length_penalty": (float, "the exponent of a beam's length"),
    "influence_scale": (float, "a factor on the predicted influence; 0 switches it off"),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_model(parser: argparse.ArgumentParser, optional: bool = False, int8: bool = False) -> None:
    parser.add_argument("model", nargs="?" if optional else None, help="a checkpoint's folder or Hub name")
    add_hardware(parser, int8)


def add_hardware(parser: argparse.ArgumentParser, int8: bool = False) -> None:
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16", "float16", *["int8"] * int8])
    parser.add_argument("--device", help="default: the best one there is")


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="+", help="files, folders, globs or a Hub data set")
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--bot-role", help="the bot's speaker name")
    group.add_argument("--messages-column", help="the column that holds a whole dialogue")
    for name in ("id", "speaker", "text"):
        group.add_argument(f"--{name}-column", help=f"the column or message key of the {name}")
    group.add_argument("--split", default="train", help="of a Hub data set")
    group.add_argument("--skip-bad-records", action="store_true", help="count bad records instead of stopping")
    group.add_argument("--keep-spacing", action="store_true", help="leave DailyDialog pre-tokenised")


def read_options(args: argparse.Namespace) -> Any:
    from dialoflow.data.options import ReadOptions

    return ReadOptions(**{name: getattr(args, name) for name in (*_READING, *_READING_SWITCHES)})


def add_decoding(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("decoding")
    group.add_argument("--greedy", action="store_true", help="take the likeliest token instead of sampling")
    group.add_argument("--seed", type=int)
    for name, (kind, description) in _DECODING.items():
        group.add_argument(flag(name), type=kind, help=description)


def decoding(args: argparse.Namespace) -> dict[str, Any]:
    chosen = {name: getattr(args, name) for name in _DECODING if getattr(args, name) is not None}
    return chosen | ({"do_sample": False} if args.greedy else {})


def add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-unvalidated", action="store_true", help="use a model that has not passed the swap test"
    )
    parser.add_argument("--system-column", default="system", help="names each dialogue's system; else its file does")


def add_rating(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rating-column", help="such as `rating` or `annotations.Overall`; higher is better")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def print_summary(args: argparse.Namespace, summary: Any, text: str, file: Any = None) -> None:
    print(json.dumps(summary, indent=2, allow_nan=False) if args.json else text, file=file)


def add_metric(parser: argparse.ArgumentParser) -> None:
    add_scoring(parser)
    parser.add_argument("--metric", default="flow_score", choices=["flow_score", "perplexity", "fed"])
    parser.add_argument("--protocol", default="default", choices=["default", "authors"])
    parser.add_argument("--calibration", help="a file of `dialoflow calibrate`; adds a supervised predicted rating")
    parser.add_argument("--follow-ups", help='for fed: a JSON file {"positive": [...], "negative": [...]}')
    parser.add_argument("--batch-tokens", type=positive, help="tokens a batch")


def log_scorer(args: argparse.Namespace, model: str) -> Any:
    from dataclasses import fields

    from dialoflow.scoring.logs import LogScorer

    given = {item.name: getattr(args, item.name) for item in fields(LogScorer) if hasattr(args, item.name)}
    given.update(model=model, options=read_options(args))
    return LogScorer(**given)
