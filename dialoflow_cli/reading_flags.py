"""The flags of every command that reads dialogues."""

import argparse
from typing import Any

_READING = ("bot_role", "messages_column", "id_column", "speaker_column", "text_column", "split")
_READING_SWITCHES = ("dataset_config_name", "dataset_revision", "skip_bad_records", "keep_spacing")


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
    group.add_argument("--dataset-config-name", help="the subset of a Hub data set")
    group.add_argument("--dataset-revision", help="the commit, tag or branch of a Hub data set")
    group.add_argument("--skip-bad-records", action="store_true", help="count bad records instead of stopping")
    group.add_argument("--keep-spacing", action="store_true", help="leave DailyDialog pre-tokenised")


def read_options(args: argparse.Namespace) -> Any:
    from dialoflow.data.options import ReadOptions

    return ReadOptions(**{name: getattr(args, name) for name in (*_READING, *_READING_SWITCHES)})
