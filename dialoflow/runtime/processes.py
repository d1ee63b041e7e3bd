"""Several processes: refuse launches that would not cooperate, and share work out in order."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from accelerate import PartialState
from accelerate.utils import gather_object

from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.hardware import best_device

Item = TypeVar("Item")
Result = TypeVar("Result")
_COUNT_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def refuse_unrelated_copies(connected: int) -> None:
    for variable in _COUNT_VARIABLES:
        if connected == 1 and int(os.environ.get(variable) or 1) > 1:
            raise ValueError(
                f"{variable} is {os.environ[variable]}, but this process is connected to no other, so each would do "
                "the whole job alone. Launch with `torchrun` or `accelerate launch`; on CPUs, set `use_cpu=True`."
            )


def processes() -> PartialState:
    state = PartialState(cpu=best_device().type == "cpu")
    refuse_unrelated_copies(state.num_processes)
    return state


def map_across[Item, Result](
    work: Callable[[list[Item]], list[Result]], items: Iterable[Item], chunk_size: int
) -> Iterator[list[Result]]:
    """`work` on each chunk of the items, the chunks taken in turn by the processes. All get all results, in order."""
    state = processes()
    for shares in chunks(chunks(items, chunk_size), state.num_processes):
        mine = work(shares[state.process_index]) if state.process_index < len(shares) else []
        yield from gather_object([mine])[: len(shares)]
