"""Cut a stream of items into lists."""

from collections.abc import Iterable, Iterator
from itertools import batched


def chunks[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    return map(list, batched(items, size, strict=False))
