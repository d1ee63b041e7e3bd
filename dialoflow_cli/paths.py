"""Which arguments name what a command reads, and which what it writes. A test wants every free-text one listed."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dialoflow.data.safe_outputs import CommandPaths

READ = {
    *("input", "model", "backbone", "baseline", "candidate", "calibration", "follow_ups", "scores"),
    *("test_set", "replies", "contexts", "key", "sheets", "recipe", "flat_model"),
    *("source", "vocabulary", "dumps", "blocked_words", "blocked_subreddits"),
}
WRITTEN = {"output", "report", "summary", "plot", "sheet.key"}
NEW_FOLDERS = {"destination", "reddit.output"}
NOT_PATHS = {
    "device",
    "steer",
    "id",
    "bot_role",
    "split",
    "push_to_hub",
    "disable",
    "memory_limit",
    "dataset_config_name",
    "dataset_revision",
}


def role(command: str, name: str) -> set[str] | None:
    """The set above that lists an argument, under `command.name` or else `name`. No `*_column` is a path."""
    roles = (READ, WRITTEN, NEW_FOLDERS, NOT_PATHS)
    listed = (names for key in (f"{command}.{name}", name) for names in roles if key in names)
    return next(listed, NOT_PATHS if name.endswith("_column") else None)


def command_paths(args: argparse.Namespace) -> CommandPaths:
    from dialoflow.data.safe_outputs import CommandPaths

    paths, given = CommandPaths(), vars(args)
    if "words" in given:
        from dialoflow.training.named_paths import named_paths

        words = [args.recipe, *args.words] if "recipe" in given else args.words
        inputs, paths.run_folders = named_paths(words, [args.test_set] if "test_set" in given else [])
        paths.inputs = [[entry] for entry in (*inputs, given.get("flat_model")) if entry]
        return paths
    for name, value in given.items():
        entries = [
            entry for entry in (value if isinstance(value, list) else [value]) if entry and isinstance(entry, str)
        ]
        kind = role(args.command, name)
        if kind is WRITTEN:
            paths.files += entries
        elif kind is NEW_FOLDERS:
            paths.new_folders += entries
        elif name == "input" and args.command != "compare":  # Read as one, which passes over our outputs among them.
            paths.inputs.append(entries)
        elif kind is READ:
            paths.inputs += [[entry] for entry in entries]
    return paths
