"""Choices that follow from the machine."""

import ctypes
import functools
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

logger = logging.getLogger("dialoflow")


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. Where it is emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def warn_of_emulated_bf16(device: torch.device) -> None:
    if device.type == "cpu" and torch.cpu.get_capabilities()["architecture"] == "x86_64" and not has_fast_bf16(device):
        logger.warning("This processor has no bf16 instructions: float32, its default, is several times as fast.")


def resolve_dtype(dtype: str | torch.dtype, device: torch.device) -> torch.dtype:
    if dtype == "auto":
        return torch.bfloat16 if has_fast_bf16(device) else torch.float32
    found = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if found not in (torch.float32, torch.bfloat16, torch.float16):
        raise ValueError(f"Unknown dtype {dtype!r}. Choose from auto, float32, bfloat16 and float16.")
    if found == torch.bfloat16:
        warn_of_emulated_bf16(device)
    return found


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep SDPA from cuDNN, its first choice on newer GPUs, which plans anew for each sequence length.

    The switch is the whole process's. Only the caller that turned it off turns it on again, so that nested calls and
    threads leave it as it was; `sdpa_kernel` in two threads would not.
    """
    if not torch.backends.cuda.cudnn_sdp_enabled():
        yield
        return
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Its default gives them back, and each step then faults them in page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # The options' numbers in malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
