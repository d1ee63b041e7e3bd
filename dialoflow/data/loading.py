"""The one reader behind every command."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from dialoflow.data.containers.parts import parts_of
from dialoflow.data.conversations.conversation import WITHOUT_THE_BOT, Conversations, to_row
from dialoflow.data.conversations.log import Log
from dialoflow.data.files import Source, expand, naming_errors, short_name
from dialoflow.data.formats import format_of
from dialoflow.data.options import DialogueError, ReadOptions, report_left_out

if TYPE_CHECKING:
    import datasets


def read_dialogues(source: Source, options: ReadOptions) -> Iterator[dict[str, Any]]:
    """Rows with `id`, `messages`, `source` (the file's name) and the records' other columns, one at a time."""
    paths = expand(source, options)
    names = Counter(map(short_name, paths))
    for path in paths:
        # Two files of one name must not share ids, or count as one system.
        yield from _read_file(path, short_name(path) if names[short_name(path)] == 1 else path, options)


def _conversations(path: str, options: ReadOptions) -> Conversations:
    with naming_errors(path):
        for part in parts_of(path, options):
            log = Log(part, options)
            found = format_of(log)
            for where, conversation in found.read(log):
                options.note("format", found.name)
                yield where, conversation


def _read_file(path: str, name: str, options: ReadOptions) -> Iterator[dict[str, Any]]:
    has_bot, before, number = False, options.left_out.copy(), -1
    for number, (where, conversation) in enumerate(_conversations(path, options)):
        try:
            if isinstance(conversation, ValueError):
                raise conversation
            row = to_row(conversation, f"{name}:{number}", options)
        except ValueError as error:
            options.reject(where, error)
        else:
            row["source_file" if "source" in row else "source"] = name
            has_bot = has_bot or any(message["role"] == "assistant" for message in row["messages"])
            yield row
    left_out = options.left_out - before
    if number < 0:
        options.reject(
            path, "there are no dialogues in it" + "".join(f"; {what}: {n:,}" for what, n in left_out.items())
        )
    if not has_bot and left_out[WITHOUT_THE_BOT]:
        raise DialogueError(f"{path}: no speaker is called {options.bot_role!r} (--bot-role).")


def reply_contexts(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The rows to reply to. A dialogue with references after its turns gives a row for each of those turns."""
    for row in rows:
        if not row.get("turn_references"):
            yield row
            continue
        for turn, references in enumerate(row["turn_references"], 1):
            if references:
                context = {"messages": row["messages"][:turn], "references": references}
                yield {"id": f"{row['id']}/{turn}", "dialogue_id": row["id"], **context}


def _stream(paths: tuple[str, ...], options: ReadOptions) -> Iterator[dict[str, Any]]:
    fresh = options.uncounted()
    yield from read_dialogues(paths, fresh)
    report_left_out(fresh.left_out, f"Left out of {', '.join(paths)}")


def load_dialogues(
    source: Source, streaming: bool = False, **options: Any
) -> datasets.Dataset | datasets.IterableDataset:
    """Read files, folders, globs or a Hub data set. `options` are the fields of `ReadOptions`.

    The result has `id`, `messages` (alternating `user` and `assistant` turns) and the other columns.
    """
    import datasets
    import pyarrow

    settings = ReadOptions(**options)
    if streaming:
        # A list would be split into shards, and two files of one name would then share their ids.
        arguments = {"paths": tuple(expand(source, settings)), "options": settings}
        return datasets.IterableDataset.from_generator(_stream, gen_kwargs=arguments)
    rows = list(read_dialogues(source, settings))
    if not rows:
        raise DialogueError(f"{source}: no dialogue could be read")
    report_left_out(settings.left_out, f"Left out of {source}")
    columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}
    features = datasets.Features()
    for name, values in columns.items():
        try:
            features |= datasets.Features.from_arrow_schema(pyarrow.schema({name: pyarrow.array(values).type}))
        except pyarrow.ArrowException, OverflowError:  # Such as FED's "N/A" among numbers.
            features[name] = datasets.Json()
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features))
