"""The flags of every command that reads dialogues."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dialoflow.data.options import ReadOptions


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="+", help="files, folders, globs or a Hub data set")
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--bot-role", help="the bot's speaker name")
    group.add_argument("--messages-column", help="the column that holds a whole dialogue")
    for name in ("id", "speaker", "text"):
        group.add_argument(f"--{name}-column", help=f"the column or message key of the {name}")
    group.add_argument("--user-column", help="the user's text, where a row holds an exchange")
    group.add_argument("--reply-column", help="the bot's text, where a row holds an exchange")
    group.add_argument("--order-column", help="the turn numbers or times that order a conversation's rows")
    group.add_argument("--row-order", choices=["oldest-first", "newest-first"], help="whatever the columns say")
    group.add_argument("--date-order", choices=["dmy", "mdy"], help="for dates such as 01/02/2024")
    group.add_argument("--split", default="train", help="of a Hub data set")
    group.add_argument("--dataset-config-name", help="the subset of a Hub data set")
    group.add_argument("--dataset-revision", help="the commit, tag or branch of a Hub data set")
    group.add_argument("--skip-bad-records", action="store_true", help="count bad records instead of stopping")
    group.add_argument("--keep-spacing", action="store_true", help="leave DailyDialog pre-tokenised")


def read_options(args: argparse.Namespace) -> ReadOptions:
    from dialoflow.data.options import ReadOptions

    given = {item.name: getattr(args, item.name, None) for item in fields(ReadOptions)}
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})
