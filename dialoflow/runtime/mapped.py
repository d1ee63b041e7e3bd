"""Weights that are still the pages of their checkpoint's file, which is how `from_pretrained` leaves them.

Such pages can leave the process's memory at no risk: Linux brings them back when they are read. And as a write gives
the process a page of its own, the page table tells whether a weight has changed, without a read of the weight.
"""

import ctypes
import mmap
from functools import cached_property
from pathlib import Path

import numpy
from torch import Tensor

# The top bits of a page's entry in /proc/self/pagemap.
_PRESENT, _SWAPPED, _OF_A_FILE = 4, 2, 1
_FLAGS_SHIFT, _ENTRY_BYTES = 61, 8


class FileMaps:
    """The files that the process has mapped privately, as of its first use. Other systems than Linux show none."""

    @cached_property
    def _spans(self) -> list[range]:
        try:
            lines = Path("/proc/self/maps").read_bytes().splitlines()
        except OSError:
            return []
        return [
            range(*(int(address, 16) for address in span.split(b"-")))
            for span, permissions, _, _, inode, *_ in map(bytes.split, lines)
            if permissions == b"rw-p" and inode != b"0"
        ]

    def pages_of(self, weight: Tensor) -> FilePages | None:
        """The weight's pages, if they are a file's and nothing has written to them."""
        if not weight.is_cpu or type(weight.data) is not Tensor or not weight.is_contiguous():
            return None
        first, last = weight.data_ptr(), weight.data_ptr() + weight.nbytes - 1
        if any(first in span and last in span for span in self._spans) and (pages := FilePages(weight)).hold(weight):
            return pages
        return None

    def release(self, weight: Tensor) -> None:
        """Leave the weight to its file, if it has one."""
        if pages := self.pages_of(weight):
            pages.release()


class FilePages:
    def __init__(self, weight: Tensor) -> None:
        self._weight = weight.detach()  # While it lives, its addresses go to no other tensor.
        self._first = weight.data_ptr() // mmap.PAGESIZE
        self._end = (weight.data_ptr() + weight.nbytes - 1) // mmap.PAGESIZE + 1

    def hold(self, weight: Tensor) -> bool:
        """Whether `weight` is the one that these pages were found for, with its file's values."""
        return weight.is_cpu and weight.dtype == self._weight.dtype and weight.is_set_to(self._weight) and self._clean()

    def release(self) -> None:
        """Take the pages out of the process's memory, unless they have been written to."""
        # The pages at both ends stay: they hold parts of other weights.
        if (inner := self._end - self._first - 2) > 0 and self._clean():
            start, size = ctypes.c_void_p((self._first + 1) * mmap.PAGESIZE), ctypes.c_size_t(inner * mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, size, mmap.MADV_DONTNEED)

    def _clean(self) -> bool:
        try:
            with Path("/proc/self/pagemap").open("rb", buffering=0) as table:
                table.seek(self._first * _ENTRY_BYTES)
                entries = table.read((self._end - self._first) * _ENTRY_BYTES)
        except OSError:
            return False
        flags = numpy.frombuffer(entries, numpy.uint64) >> _FLAGS_SHIFT
        return len(flags) == self._end - self._first and not ((flags == _PRESENT) | (flags == _SWAPPED)).any()
