"""Clocks, peak memory, the machine's limits, and the contenders' models."""

import gc
import multiprocessing
import re
import resource
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config
from transformers.utils import logging

from dialoflow import DialoFlowForConversation, DialoFlowTokenizer
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.runtime.chunks import chunks

Table = list[list[str]]
_one_process = ContextVar("one_process", default=False)


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = now()
        work()
        times.append(now() - start)
    return min(times)


def peak_memory() -> float:
    """In GB: that of the GPU if it is in use, or else of the process."""
    if torch.cuda.is_available() and torch.cuda.max_memory_allocated():
        return torch.cuda.max_memory_allocated() / 1e9
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    # On Linux, `ru_maxrss` starts from the parent's peak.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[0]) * 1024 / 1e9


def _quietly(work: Callable[..., Any], *arguments: Any) -> Any:
    logging.disable_progress_bar()
    with redirect_stdout(sys.stderr):
        return work(*arguments)


@contextmanager
def one_process() -> Iterator[None]:
    """Within this, `apart` starts no process: a GPU's peak memory can be measured without one."""
    token = _one_process.set(True)
    try:
        yield
    finally:
        _one_process.reset(token)


@contextmanager
def worker() -> Iterator[Callable[..., Any]]:
    """A function that calls its first argument with the others, each time in the same new process."""
    if _one_process.get():
        if torch.cuda.is_available():
            gc.collect()
            torch.cuda.reset_peak_memory_stats()
        yield _quietly
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(_quietly, *call).result()


def apart(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result of `work` in a new process, and that process's peak memory in GB."""
    with worker() as call:
        return call(work, *arguments), call(peak_memory)


def machine_limits(device: torch.device, dtype: torch.dtype) -> tuple[float, float]:
    """FLOP/s of a large matrix product, and bytes/s of reading a large tensor."""
    size = 2048 if device.type == "cpu" else 8192
    left, right, product = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(3))
    block = torch.ones(2**27, device=device)
    flops = 2 * size**3 / seconds(lambda: torch.mm(left, right, out=product), 10)
    return flops, block.nbytes / seconds(block.sum, 10)


def weight_counts(args: Namespace) -> tuple[int, int]:
    """The weights that a token is multiplied by, in the blocks and in the head."""
    config = GPT2Config.from_pretrained(args.model)
    return 12 * config.n_layer * config.n_embd**2, config.vocab_size * config.n_embd


def dialoflow_model(args: Namespace, **config: Any) -> tuple[Any, DialoFlowTokenizer]:
    model = DialoFlowForConversation.from_gpt2(args.model, **config)
    return model.to(args.device), DialoFlowTokenizer.from_gpt2(args.model)


def save_model(args: Namespace, folder: str, **config: Any) -> None:
    for part in dialoflow_model(args, **config):
        part.save_pretrained(folder)


def histories_of(args: Namespace) -> list[list[dict[str, str]]]:
    """Histories of `args.turns` turns. Where few dialogues are so long, several are joined."""
    dialogues = dailydialog(args)
    if len(found := [messages[: args.turns] for messages in dialogues if len(messages) >= args.turns]) >= 100:
        return found
    joined = (message for messages in dialogues for message in messages[: len(messages) // 2 * 2])
    return [history[: args.turns] for history in chunks(joined, args.turns + args.turns % 2)][:-1]


def dailydialog(args: Namespace) -> list[list[dict[str, str]]]:
    return [row["messages"] for row in read_dialogues(args.data_dir / "dailydialog/train.zip", ReadOptions())]
