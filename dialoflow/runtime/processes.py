"""Several processes: refuse launches that would not cooperate, and share work out in order."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

from dialoflow.runtime.chunks import chunks

if TYPE_CHECKING:
    import torch

# As torchrun, Slurm, Open MPI, Intel MPI and MVAPICH set them.
_COUNT_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK")


class Processes(Protocol):
    """The part of Accelerate's `PartialState` that is used here."""

    num_processes: int
    process_index: int
    is_main_process: bool

    @property
    def device(self) -> torch.device: ...

    def wait_for_everyone(self) -> None: ...


class _OneProcess:
    num_processes, process_index, is_main_process = 1, 0, True

    @property
    def device(self) -> torch.device:
        from dialoflow.runtime.hardware import best_device

        return best_device()

    def wait_for_everyone(self) -> None:
        pass


def _launcher_variable() -> str | None:
    """The variable that says that several processes were launched."""
    return next((name for name in _COUNT_VARIABLES if int(os.environ.get(name) or 1) > 1), None)


def is_only_process() -> bool:
    return _launcher_variable() is None


def is_first_process() -> bool:
    """By the launcher's word, before the processes have connected."""
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0") == "0"


def refuse_unrelated_copies(connected: int) -> None:
    if connected == 1 and (variable := _launcher_variable()):
        raise ValueError(
            f"{variable} is {os.environ[variable]}, but this process is connected to no other, so each would do "
            "the whole job alone. Launch with `torchrun` or `accelerate launch`; on CPUs, set `use_cpu=True`."
        )


def processes() -> Processes:
    if is_only_process():
        return _OneProcess()
    from accelerate import PartialState

    from dialoflow.runtime.hardware import best_device

    state = PartialState(cpu=best_device().type == "cpu")
    refuse_unrelated_copies(state.num_processes)
    return state


def map_across[Item, Outcome](
    work: Callable[[list[Item]], list[Outcome]], items: Iterable[Item], chunk_size: int
) -> Iterator[list[Outcome]]:
    """`work` on each chunk of the items, the chunks taken in turn by the processes. All get all results, in order."""
    state = processes()
    if state.num_processes == 1:
        yield from map(work, chunks(items, chunk_size))
        return
    from accelerate.utils import gather_object

    for shares in chunks(chunks(items, chunk_size), state.num_processes):
        mine = work(shares[state.process_index]) if state.process_index < len(shares) else []
        yield from gather_object([mine])[: len(shares)]
