"""Turn Pushshift comment dumps into Parquet dialogues, and print what each cleaning rule dropped."""

import argparse
import json

from dialoflow_cli import options

_LIMITS = {
    "min_words": "of a comment (default 2)",
    "max_words": "of a comment (default 30)",
    "min_turns": "of a chain (default 2)",
    "min_score": "of a chain's last comment (default 1)",
    "max_chain_words": "default 200",
    "max_word_length": "in a chain's last comment (default 30)",
    "capitals": "this many in a row drop a chain (default 5)",
    "repeats": "one word this many times running in the last comment drops a chain (default 3)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dumps", nargs="+", metavar="DUMP", help="files, folders or globs: plain, .bz2, .xz or .zst")
    parser.add_argument("--output", required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--validation-share", type=float, default=0.01, help="of the threads (default 0.01)")
    parser.add_argument(
        "--skip-bad-records", action="store_true", help="count bad records and cut-off dumps, and go on"
    )
    parser.add_argument("--memory-limit", metavar="SIZE", help="for DuckDB, such as 8GB (default: half the machine's)")
    parser.add_argument("--json", action="store_true", help="accepted for symmetry: the report is always JSON")
    for name, description in _LIMITS.items():
        parser.add_argument(options.flag(name), type=int, help=description)
    parser.add_argument("--blocked-words", metavar="FILE", help="a word or phrase a line")
    parser.add_argument("--blocked-subreddits", metavar="FILE", help="a name a line")
    parser.add_argument("--disable", action="append", default=[], metavar="RULE", help="a rule's name in the report")


def run(args: argparse.Namespace) -> None:
    from dialoflow.data.files import text_lines
    from dialoflow.data.reddit.prepare import prepare_reddit
    from dialoflow.data.reddit.rules import RedditRules

    settings = {name: getattr(args, name) for name in _LIMITS if getattr(args, name) is not None}
    for name in ("blocked_words", "blocked_subreddits"):
        if path := getattr(args, name):
            settings[name] = [line.strip() for line in text_lines(path) if line.strip()]
    rules = RedditRules(disabled=args.disable, **settings)
    report = prepare_reddit(
        args.dumps, args.output, rules, args.validation_share, args.skip_bad_records, args.memory_limit
    )
    print(json.dumps(report, indent=2))
