"""The training and validation dialogues of a run."""

import logging
import os
import random
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import cast

from dialoflow.data.files import expand
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions, report_left_out
from dialoflow.data.turns import Turn
from dialoflow.runtime.chunks import chunks
from dialoflow.training.recipe import DataSettings
from dialoflow.training.rows import TrainingRow, utterances_in

logger = logging.getLogger("dialoflow")

_STREAM_PREVIEW = 100_000
_OPEN_SHARDS = 8


def fingerprint(row: TrainingRow) -> str:
    """A dialogue's words, whatever their case and spacing."""
    return "\n".join("".join(message["content"].casefold().split()) for message in cast(list[Turn], row["messages"]))


def _locate(settings: DataSettings, names: list[str], options: ReadOptions) -> list[str]:
    return expand([os.path.join(settings.data_dir, name) for name in names], options)


def data_digest(settings: DataSettings) -> int:
    """Tells other files of the same names apart, by their sizes and beginnings."""
    names, digest = settings.train_file + settings.validation_file + settings.exclude_file, 0
    for path in filter(os.path.isfile, _locate(settings, names, ReadOptions())):
        with open(path, "rb") as file:
            digest = zlib.crc32(b"%d/%b" % (os.path.getsize(path), file.read(2**20)), digest)
    return digest


def _read(paths: list[str], options: ReadOptions) -> Iterator[TrainingRow]:
    for row in read_dialogues(paths, options):
        turns, context_only = utterances_in(cast(TrainingRow, row), options.left_out)
        if turns:
            yield {"messages": turns, "source": row["source"], "context_only_turns": sorted(context_only)}
        else:
            options.left_out["dialogues without text"] += 1


@dataclass
class ShuffledStream:
    """Shards in a random order, several at a time, through a buffer. It leaves out the validation dialogues."""

    paths: list[str]
    options: ReadOptions
    held_out: set[str]
    buffer_size: int
    seed: int
    limit: int | None
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[TrainingRow]:
        generator = random.Random(f"{self.seed}/{self.epoch}")
        for rows in chunks(islice(self._rows(generator), self.limit), self.buffer_size):
            generator.shuffle(rows)
            yield from rows

    def _rows(self, generator: random.Random) -> Iterator[TrainingRow]:
        for paths in chunks(generator.sample(self.paths, len(self.paths)), _OPEN_SHARDS):
            shards = [_read([path], self.options) for path in paths]
            while shards:
                shard = generator.choice(shards)
                if (row := next(shard, None)) is None:
                    shards.remove(shard)
                elif fingerprint(row) in self.held_out:
                    self.options.left_out["training dialogues that stand in the validation set or exclude_file"] += 1
                else:
                    yield row


@dataclass
class Corpus:
    """`digest` names the dialogues that were read; of a stream, the first ones."""

    train: list[TrainingRow] | ShuffledStream | None
    validation: list[TrainingRow] | None
    description: str
    left_out: Counter[str]
    digest: int


def load_corpus(settings: DataSettings, seed: int) -> Corpus:
    """Without validation data, a share of the training data is held out: the Flow score needs the swap test."""
    options = settings.read_options()
    locate = partial(_locate, settings, options=options)
    hub = [settings.dataset_name] if settings.dataset_name else []
    train_paths = locate(settings.train_file) + expand(hub, options)
    validation_paths = locate(settings.validation_file) + expand(hub if settings.validation_split else [], options)
    if not train_paths and not validation_paths:
        raise ValueError("Give --train_file or --dataset_name; or --validation_file alone, to evaluate a model.")
    validation_options = replace(options, split=settings.validation_split or "validation")
    validation = list(islice(_read(validation_paths, validation_options), settings.max_eval_samples + 1))
    if len(validation) > settings.max_eval_samples:
        logger.warning(
            f"Only the first {settings.max_eval_samples:,} validation dialogues are used (max_eval_samples)."
        )
        validation.pop()

    if settings.streaming:
        rows = list(islice(_read(train_paths, options.uncounted()), _STREAM_PREVIEW))
    else:
        rows = list(_read(train_paths, options))
    if not validation_paths:
        # By a hash of the text, so that copies of a dialogue fall on one side.
        share = settings.validation_split_percentage / 100
        chosen = (row for row in rows if zlib.crc32(fingerprint(row).encode()) < share * 2**32)
        validation = list(islice(chosen, settings.max_eval_samples))
    held_out = set(map(fingerprint, validation))
    if validation_paths and (overlap := len(held_out.intersection(map(fingerprint, rows)))):
        among = f"the first {len(rows):,} training dialogues" if settings.streaming else "the training data"
        logger.warning(f"{overlap:,} validation dialogues also stand in {among}. Training leaves them out.")

    excluded = set(map(fingerprint, _read(locate(settings.exclude_file), options.uncounted())))
    if excluded and not settings.streaming:
        count = sum(fingerprint(row) in excluded for row in rows)
        options.left_out["training dialogues that stand in exclude_file"] += count
    held_out |= excluded

    train: list[TrainingRow] | ShuffledStream | None = None
    if settings.streaming and train_paths:
        train = ShuffledStream(
            train_paths, options, held_out, settings.shuffle_buffer, seed, settings.max_train_samples
        )
    elif train_paths:
        train = [row for row in rows if fingerprint(row) not in held_out]
        if settings.max_train_samples is not None and settings.max_train_samples < len(train):
            options.left_out["dialogues beyond max_train_samples"] += len(train) - settings.max_train_samples
            train = random.Random(seed).sample(train, settings.max_train_samples)
        if not train:
            raise ValueError(f"{', '.join(train_paths)}: no dialogue is left to train on.")
    if not validation:
        logger.warning("There is no validation data, so the result will not be validated for scoring.")
    report_left_out(options.left_out, "Left out of the data")

    names = ", ".join(f"`{os.path.basename(name.rstrip('/'))}`" for name in settings.train_file + hub)
    amount = f"{len(train):,} dialogues" if isinstance(train, list) else "A stream of dialogues"
    description = f"{amount} from {names}; " if train_paths else "Not recorded by this evaluation; "
    description += f"{len(validation):,} for validation."
    digest = 0
    for row in chain(rows, validation):
        digest = zlib.crc32(fingerprint(row).encode(), digest)
    return Corpus(train, validation or None, description, options.left_out, digest)
