"""Deal dialogues out to ranks so that the batches, taken together, do not depend on how many ranks there are."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import count, islice
from typing import cast

import numpy
from torch.utils.data import IterableDataset

from dialoflow.runtime.chunks import chunks
from dialoflow.training.rows import TrainingRow
from dialoflow.training.swaps import with_swaps

_ROWS_A_READ = 1024


def is_stream(dataset: Iterable[TrainingRow]) -> bool:
    return isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized)


def rows_in_order(dataset: Iterable[TrainingRow], seed: tuple[int, ...] | None) -> Iterator[TrainingRow]:
    """A data set's rows, shuffled by `seed`. A stream keeps its own order."""
    if seed is None or is_stream(dataset):
        yield from dataset
        return
    table = cast(Sequence[TrainingRow], dataset)
    order = numpy.random.default_rng(seed).permutation(len(table))
    for start in range(0, len(order), _ROWS_A_READ):
        indices = order[start : start + _ROWS_A_READ].tolist()
        yield from table.__getitems__(indices) if hasattr(table, "__getitems__") else (table[i] for i in indices)


@dataclass
class DialogueBatches[Batch]:
    """One rank's batches. Every rank walks the same rows, and tokenises only its share.

    Nothing is repeated to fill the last batch: a rank with no share gets a batch without targets.

    Attributes:
        swap_rate: None gives the pairs of the swap test instead of training negatives.
        endless: Start a stream again when it ends.
        skipped: Batches that a resumed run has already trained on.
        workers: Takes the rows of all batches, and collates them in other processes.
    """

    dataset: Iterable[TrainingRow]
    collate: Callable[[list[TrainingRow]], Batch]
    batch_size: int
    rank: int
    ranks: int
    seed: int
    swap_rate: float | None
    shuffle: bool = True
    endless: bool = False
    drop_last: bool = False
    epoch: int = 0
    skipped: int = 0
    workers: Callable[[Iterable[list[TrainingRow]]], Iterator[Batch]] | None = None

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        if is_stream(self.dataset):
            raise TypeError("A stream has no length.")
        whole, rest = divmod(len(cast(Sized, self.dataset)), self.batch_size * self.ranks)
        return whole + (rest > 0 and not self.drop_last) - self.skipped

    def __iter__(self) -> Iterator[Batch]:
        yield from self.workers(self._shares()) if self.workers else map(self.collate, self._shares())

    def _shares(self) -> Iterator[list[TrainingRow]]:
        size = self.batch_size * self.ranks
        for rows in islice(chunks(self._rows(), size), self.skipped, None):
            if len(rows) == size or not self.drop_last:
                yield rows[self.rank :: self.ranks]

    def _rows(self) -> Iterator[TrainingRow]:
        for epoch in count() if self.endless else [self.epoch]:
            if hasattr(self.dataset, "set_epoch"):
                self.dataset.set_epoch(epoch)
            rows = rows_in_order(self.dataset, (self.seed, epoch) if self.shuffle else None)
            row = None
            for row in with_swaps(rows, self.swap_rate, f"{self.seed}/{epoch}"):
                yield row
            if row is None:
                raise ValueError("The data set has no dialogues.")
