"""Score files of replies against a test set: `dialoflow evaluate`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy

from dialoflow import __version__
from dialoflow.data.files import Source, json_lines, text_lines
from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions, report_left_out
from dialoflow.data.records import file_of
from dialoflow.evaluation.reference import ScoredReplies, paired_differences
from dialoflow.runtime.tables import text_table, with_interval

Row = dict[str, Any]
LONGEST_HISTORY_GROUP = 10


def read_test_set(source: Source, options: ReadOptions) -> list[Row]:
    contexts = list(reply_contexts(read_dialogues(source, replace(options, keep_spacing=True))))
    for row in contexts:
        if not row.get("references"):
            raise ValueError(f"Dialogue {row['id']} of {file_of(row)} has no `references`.")
        if isinstance(row["references"], str):
            row["references"] = [row["references"]]
    report_left_out(options.left_out)
    return contexts


def read_replies(path: str, contexts: Sequence[Row]) -> list[str]:
    """An output of `dialoflow generate`, matched by id, or a reply a line in the test set's order."""
    lines = [line.rstrip("\n") for line in text_lines(path)]
    if not (lines and lines[0].startswith("{") and json.dumps("reply") in lines[0]):
        while len(lines) > len(contexts) and not lines[-1].strip():
            lines.pop()
        if len(lines) != len(contexts):
            raise ValueError(f"{path} has {len(lines):,} replies, and the test set has {len(contexts):,} contexts.")
        return lines
    by_id = {}
    for where, record in json_lines(path):
        if not isinstance(record, dict) or not isinstance(record.get("reply"), str) or "id" not in record:
            raise ValueError(f"{where}: not a record with `id` and `reply`.")
        if str(record["id"]) in by_id:
            raise ValueError(f"{where}: a second reply to {record['id']}.")
        by_id[str(record["id"])] = record["reply"]
    if missing := [row["id"] for row in contexts if row["id"] not in by_id]:
        raise ValueError(f"{path} has no reply to {len(missing):,} contexts, such as {missing[0]}.")
    return [by_id[row["id"]] for row in contexts]


def split_like_dailydialog(text: str) -> str:
    """`Don't go.` as `do n't go .`, which is how its references are written."""
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

    # `nltk.word_tokenize` without its downloaded list of abbreviations.
    words, sentences = NLTKWordTokenizer(), PunktSentenceTokenizer().tokenize(text)
    return " ".join(word for sentence in sentences for word in words.tokenize(sentence)).lower()


def score_file(contexts: Sequence[Row], path: str, preset: str | None, meteor: bool) -> ScoredReplies:
    replies, references = read_replies(path, contexts), [row["references"] for row in contexts]
    if preset == "dailydialog":
        replies = list(map(split_like_dailydialog, replies))
        references = [[text.lower() for text in group] for group in references]
    return ScoredReplies(replies, references, meteor)


def evaluate_replies(contexts: Sequence[Row], paths: Sequence[str], preset: str | None, meteor: bool) -> Row:
    return summarize(contexts, ((path, score_file(contexts, path, preset, meteor)) for path in paths), preset)


def summarize(contexts: Sequence[Row], named: Iterable[tuple[str, ScoredReplies]], preset: str | None) -> Row:
    """Each system's scores, in all and by the turns of the history, and its paired difference from the first."""
    turns = numpy.minimum([len(row["messages"]) for row in contexts], LONGEST_HISTORY_GROUP)
    lengths, sizes = numpy.unique(turns, return_counts=True)
    systems, baseline = [], None
    for name, scored in named:
        groups = zip(lengths.tolist(), sizes.tolist(), scored.weighted((turns == lengths[:, None]) * 1.0), strict=True)
        by_history = [{"turns": length, "contexts": size, **scores} for length, size, scores in groups]
        systems.append({"system": name, "scores": scored.scores(), "by_history": by_history})
        if baseline is None:
            baseline = scored
        else:
            dialogues = [str(row.get("dialogue_id", row["id"])) for row in contexts]
            systems[-1]["difference"] = paired_differences(baseline, scored, dialogues)
    counts = sorted({len(row["references"]) for row in contexts})
    parts = {
        "contexts": len(contexts),
        "references": counts[0] if len(counts) == 1 else f"{counts[0]}-{counts[-1]}",
        "split": "nltk" if preset == "dailydialog" else "none",
        "ngrams": "mteval-v14c",
        **({"meteor": "1.5"} if "meteor" in systems[0]["scores"] else {}),
        "version": __version__,
    }
    return {"signature": "|".join(f"{name}:{value}" for name, value in parts.items()), "systems": systems}


def evaluation_text(found: Row) -> str:
    first, *others = found["systems"]
    rows = [["", *first["scores"]]]
    rows += [
        [system["system"], *(f"{value:.4f}" for value in system["scores"].values())] for system in found["systems"]
    ]
    tables = [text_table(rows)]
    if others:
        gaps = [[system["system"], *map(with_interval, system["difference"].values())] for system in others]
        tables.append(text_table([[f"less {first['system']} [95%]", *others[0]["difference"]], *gaps]))
    return "\n\n".join([*tables, found["signature"]])
