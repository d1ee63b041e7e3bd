"""The rows of a Hub data set, as they are now."""

from collections.abc import Iterator
from typing import Any

from dialoflow.data.options import DialogueError, ReadOptions


def hub_records(name: str, options: ReadOptions) -> Iterator[tuple[str, Any]]:
    """(where, row) for each row. It is streamed from one commit, so nothing is cached."""
    import datasets
    from datasets.packaged_modules.cache.cache import Cache

    try:
        builder = datasets.load_dataset_builder(name, options.dataset_config_name, revision=options.dataset_revision)
        # Whatever goes wrong at the Hub, datasets falls back on the last copy that it has, of any revision.
        if isinstance(builder, Cache):
            raise ValueError("the Hub cannot be reached, and the cached copy may be out of date; save it as Parquet")
        rows = builder.as_streaming_dataset(options.split)
    except ValueError as error:
        raise DialogueError(f"{name}: cannot be read: {error}") from error
    yield from ((f"{name}, row {number}", row) for number, row in enumerate(rows, 1))
