"""The paths that a run's recipe and flags name, found without the seconds that importing transformers takes."""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

DATA_SETTINGS = ("train_file", "validation_file", "exclude_file")  # Within `data_dir`.
# Not `resume_from_checkpoint`: a run goes on from its own checkpoints, and removes the old ones.
OTHER_INPUT_SETTINGS = ("model_name_or_path", "backbone", "dataset_name", "deepspeed", "accelerator_config")
FOLDER_SETTINGS = ("data_dir", "output_dir", "states_cache")
_SETTINGS = (*DATA_SETTINGS, *OTHER_INPUT_SETTINGS, *FOLDER_SETTINGS)


def _from_recipe(path: str) -> dict[str, list[str]]:
    with suppress(OSError, ValueError, yaml.YAMLError):  # The run itself says what is wrong with its recipe.
        recipe = yaml.safe_load(Path(path).read_text(encoding="utf-8-sig"))
        given = {name: recipe[name] for name in _SETTINGS if isinstance(recipe, dict) and recipe.get(name)}
        return {name: list(map(str, value if isinstance(value, list) else [value])) for name, value in given.items()}
    return {}


def named_paths(words: Sequence[str], more_data: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """The inputs and the output folder (if named) of `[RECIPE] [flags]`. `more_data` lies within `data_dir` too."""
    recipe = [word for word in words[:1] if not word.startswith("-")]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in _SETTINGS:
        parser.add_argument(*{f"--{name}", f"--{name.replace('_', '-')}"}, dest=name, nargs="*", default=[])
    parser.set_defaults(**(_from_recipe(recipe[0]) if recipe else {}))
    named: dict[str, list[str]] = vars(parser.parse_known_args(words[len(recipe) :])[0])
    data = [*(entry for name in DATA_SETTINGS for entry in named[name]), *more_data]
    located = [os.path.join(*named["data_dir"][:1], entry) for entry in data]
    others = [entry for name in OTHER_INPUT_SETTINGS for entry in named[name]]
    return [*recipe, *located, *others], named["output_dir"][:1]
