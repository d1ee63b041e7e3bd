"""Collate batches in other processes, ahead of the training."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset
from transformers import TrainingArguments

from dialoflow.training.collator import left_out_by
from dialoflow.training.rows import TrainingRow


@dataclass
class _Collation(Dataset):
    """Its keys are a batch's rows. So the data is read once, in one order, however many workers there are."""

    collate: Callable[[list[TrainingRow]], Any]

    def __getitem__(self, rows: list[TrainingRow]) -> tuple[Any, Counter[str]]:
        before = left_out_by(self.collate).copy()
        return self.collate(rows), left_out_by(self.collate) - before


class _Shares:
    """A loader keeps its sampler, while each epoch brings other rows."""

    current: Iterable[list[TrainingRow]] = ()

    def __iter__(self) -> Iterator[list[TrainingRow]]:
        return iter(self.current)


def _unchanged[Item](item: Item) -> Item:
    return item


class Workers[Batch]:
    """The processes that the `dataloader_*` arguments ask for. What they leave out is counted in `collate`."""

    def __init__(self, collate: Callable[[list[TrainingRow]], Batch], args: TrainingArguments) -> None:
        self.collate, self.shares = collate, _Shares()
        self.loader = DataLoader(
            _Collation(collate),
            batch_size=None,
            sampler=self.shares,
            collate_fn=_unchanged,
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            persistent_workers=args.dataloader_persistent_workers,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            generator=torch.Generator(),  # Else each epoch would draw from the one that dropout uses.
        )

    def __call__(self, shares: Iterable[list[TrainingRow]]) -> Iterator[Batch]:
        self.shares.current = shares
        for batch, left_out in self.loader:
            left_out_by(self.collate).update(left_out)
            yield batch
