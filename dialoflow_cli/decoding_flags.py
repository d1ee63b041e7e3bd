"""The flags of the commands that write replies."""

import argparse
from typing import Any

from dialoflow_cli.options import flag

_DECODING: dict[str, tuple[Any, str]] = {
    "steer": (str, "a topic to move the replies to, as plain text"),
    "candidates": (int, "write this many replies, and keep the one that fits best"),
    "guidance": (float, "the weight of the words that the Flow module expects (default 0)"),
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


def add_decoding(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("decoding")
    group.add_argument("--greedy", action="store_true", help="take the likeliest token instead of sampling")
    group.add_argument("--allow-repeats", action="store_true", help="let a reply loop, or copy an earlier turn")
    group.add_argument("--seed", type=int)
    for name, (kind, description) in _DECODING.items():
        group.add_argument(flag(name), type=kind, help=description)


def decoding(args: argparse.Namespace) -> dict[str, Any]:
    chosen = {name: getattr(args, name) for name in _DECODING if getattr(args, name) is not None}
    chosen |= {"allow_repeats": True} if args.allow_repeats else {}
    return chosen | ({"do_sample": False} if args.greedy else {})
