"""Score files of replies against a test set: `dialoflow evaluate`."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dialoflow.data.files import Source
from dialoflow.data.options import ReadOptions
from dialoflow.data.turns import content_digest
from dialoflow.evaluation.matching import Context, read_contexts, read_replies
from dialoflow.evaluation.reference import ScoredReplies, paired_differences
from dialoflow.evaluation.results import Evaluation, SystemScores
from dialoflow.runtime.tables import text_table, with_interval

LONGEST_HISTORY_GROUP = 10
_METRICS_REVISION = 1  # Raise it when the same replies and references get other numbers.


def read_test_set(source: Source, options: ReadOptions) -> list[Context]:
    contexts = read_contexts(source, replace(options, keep_spacing=True))
    for row in contexts:
        given = row.get("references")
        texts = [text for text in (given if isinstance(given, list) else [given]) if text is not None]
        if not all(isinstance(text, str) for text in texts) or not any(map(str.strip, texts)):
            raise ValueError(f"Dialogue {row['id']} of {source} has no `references`: a text, or a list of texts.")
        row["references"] = texts
    return contexts


def split_like_dailydialog(text: str) -> str:
    """`Don't go.` as `do n't go .`, which is how its references are written."""
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

    # `nltk.word_tokenize` without its downloaded list of abbreviations.
    words, sentences = NLTKWordTokenizer(), PunktSentenceTokenizer().tokenize(text)
    return " ".join(word for sentence in sentences for word in words.tokenize(sentence)).lower()


def score_file(contexts: Sequence[Context], path: str, preset: str | None, meteor: bool) -> ScoredReplies:
    return score_texts(contexts, read_replies(path, contexts), preset, meteor)


def score_texts(contexts: Sequence[Context], replies: Sequence[str], preset: str | None, meteor: bool) -> ScoredReplies:
    references = [row["references"] for row in contexts]
    if preset == "dailydialog":
        replies = list(map(split_like_dailydialog, replies))
        references = [[text.lower() for text in group] for group in references]
    return ScoredReplies(replies, references, meteor)


def evaluate_replies(contexts: Sequence[Context], paths: Sequence[str], preset: str | None, meteor: bool) -> Evaluation:
    return summarize(contexts, ((path, score_file(contexts, path, preset, meteor)) for path in paths), preset)


def summarize(
    contexts: Sequence[Context], named: Iterable[tuple[str, ScoredReplies]], preset: str | None
) -> Evaluation:
    """Each system's scores, in all and by the turns of the history, and its paired difference from the first."""
    turns = [min(len(row["messages"]), LONGEST_HISTORY_GROUP) for row in contexts]
    systems: list[SystemScores] = []
    baseline = None
    for name, scored in named:
        groups = zip(sorted(Counter(turns).items()), scored.scores_of(scored.totals_by(turns)), strict=True)
        by_history = [{"turns": length, "contexts": size, **scores} for (length, size), scores in groups]
        systems.append({"system": name, "scores": scored.scores(), "by_history": by_history})
        if baseline is None:
            baseline = scored
        else:
            systems[-1]["difference"] = paired_differences(baseline, scored, _observations(contexts))
    return {"signature": _signature(contexts, preset), "systems": systems}


def _observations(contexts: Sequence[Context]) -> list[str]:
    """For each context, the dialogue that it belongs to. Copies of a dialogue are one."""
    owners = [str(row.get("dialogue_id", row["id"])) for row in contexts]
    contents = {
        owner: (content_digest(row["messages"]), *row["references"])
        for owner, row in zip(owners, contexts, strict=True)
    }
    first_owners: dict[tuple[str, ...], str] = {}
    return [first_owners.setdefault(contents[owner], owner) for owner in owners]


def _signature(contexts: Sequence[Context], preset: str | None) -> str:
    """All that a number depends on, but for the replies."""
    references = sorted(sorted(row["references"]) for row in contexts)
    fewest, most = min(map(len, references)), max(map(len, references))
    parts = {
        "contexts": len(contexts),
        "references": most if fewest == most else f"{fewest}-{most}",
        "test_set": hashlib.sha256(json.dumps(references).encode()).hexdigest()[:10],
        "split": "nltk" if preset == "dailydialog" else "none",
        "ngrams": "mteval-v14c",
        "revision": _METRICS_REVISION,
    }
    return "|".join(f"{name}:{value}" for name, value in parts.items())


def evaluation_text(found: Evaluation) -> str:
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
