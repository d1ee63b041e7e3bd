"""Each feature through Python, the pipeline and the commands, on few and on many dialogues, short and long.

python -m benchmarks.features DATA [--only logs scorers replies] [--many 10000]

Short dialogues are the first 4 turns of Self-dialogue, and long ones are MT-Bench-101's. "Many" is a tenth as many of
the long, and fewer still where a row runs a model on them all. A row in Python leaves out imports and loading.
"""

import argparse
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import dialoflow
from benchmarks.commands import run_command, write_lines
from benchmarks.measure import seconds
from dialoflow.analysis.fitting import MIN_RATED
from dialoflow.analysis.score_files import stored_results
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.data.turns import Turn
from dialoflow.runtime.tables import text_table
from dialoflow.scoring.findings import find, language_of

FEW, LONG_SHARE, REPLY_TOKENS, TOPIC = 10, 10, 20, "food and cooking"
_METRICS = Path(__file__).parent.parent / "metrics"


@dataclass
class Case:
    """Dialogues, and the files that hold them: a log with made-up ratings, a test set and replies to it."""

    dialogues: list[list[Turn]]
    stem: Path

    def file(self, kind: str) -> Path:
        return self.stem.with_suffix(f".{kind}")

    def written(self) -> Self:
        chance = random.Random(0)
        rows = [{"messages": turns, "rating": chance.gauss(len(str(turns)) ** 0.5, 2)} for turns in self.dialogues]
        write_lines(self.log, rows)
        contexts = [{"messages": turns[:-1], "references": [turns[-1]["content"]]} for turns in self.dialogues]
        write_lines(self.file("test.jsonl"), contexts)
        self.file("txt").write_text("\n".join(self.replies["predictions"]), encoding="utf-8")
        return self

    @property
    def log(self) -> Path:
        return self.file("jsonl")

    @property
    def histories(self) -> list[list[Turn]]:
        return [turns[:-1] for turns in self.dialogues]

    @property
    def replies(self) -> dict[str, Any]:
        """Each bot's first reply as a guess at its last."""
        first, last = ([" ".join(turns[at]["content"].split()) for turns in self.dialogues] for at in (1, -1))
        return {"predictions": first, "references": [[text] for text in last]}


# A name, by how much "many" is divided for it, and the work.
type Feature = tuple[str, int, Callable[[Case], object]]


def logs(_: argparse.Namespace) -> Iterator[Feature]:
    import evaluate

    def scores(case: Case) -> Path:
        return case.file("scores.jsonl")

    def stored(case: Case) -> Any:
        return stored_results(str(scores(case)))

    metric = evaluate.load(str(_METRICS / "reference_metrics"))
    language_of("¿Dónde está la estación?")  # Loads the identifier.
    yield "dialoflow inspect", 1, lambda case: run_command("inspect", case.log)
    yield "load_dialogues", 1, lambda case: dialoflow.load_dialogues(case.log)
    yield "dialoflow score", 1, lambda case: run_command("score", case.log, "--output", scores(case))
    yield "findings alone", 1, lambda case: list(map(find, case.dialogues))
    yield "dialoflow compare", 1, lambda case: run_command("compare", scores(case), scores(case))
    yield "compare", 1, lambda case: dialoflow.compare(stored(case), stored(case))
    yield (
        "dialoflow compare --report",
        1,
        lambda case: run_command("compare", scores(case), scores(case), "--report", case.file("html")),
    )
    yield "dialoflow correlate", 1, lambda case: run_command("correlate", case.log, "--scores", scores(case))
    yield "dialoflow evaluate", 1, lambda case: run_command("evaluate", case.file("test.jsonl"), case.file("txt"))
    yield "reference_metrics", 1, lambda case: dialoflow.reference_metrics(*case.replies.values())
    yield "the same as an evaluate metric", 1, lambda case: metric.compute(**case.replies)


def scorers(args: argparse.Namespace) -> Iterator[Feature]:
    import evaluate

    def live(case: Case) -> None:
        for turns in case.dialogues:
            conversation = scorer.live()
            for turn in turns:
                conversation.add(turn["role"], turn["content"])

    def calibrate(case: Case) -> None:
        run_command("calibrate", case.log, "--output", case.file("safetensors"))

    def score(case: Case, *words: object) -> None:
        run_command("score", *words, case.log, "--allow-unvalidated")

    scorer, metric = dialoflow.FlowScorer.from_pretrained(), evaluate.load(str(_METRICS / "flow_score"))
    scorer.score([["¿Dónde está la estación?", "Está junto al puerto."]])  # Loads the language identifier too.
    yield "FlowScorer.score", 10, lambda case: scorer.score(case.dialogues)
    yield "the same as an evaluate metric", 10, lambda case: metric.compute(dialogues=case.dialogues)
    yield "live, a turn at a time", 100, live
    yield "dialoflow score --report", 10, lambda case: score(case, "--report", case.file("html"))
    yield "dialoflow calibrate", 10, calibrate
    if args.checkpoint:
        yield "dialoflow score MODEL", 50, lambda case: score(case, args.checkpoint)
        yield "the same with --report", 50, lambda case: score(case, args.checkpoint, "--report", case.file("html"))


def replies(args: argparse.Namespace) -> Iterator[Feature]:
    from transformers import pipeline

    def generate(case: Case, *words: object) -> None:
        run_command("generate", *named, case.file("test.jsonl"), *flags, *words)

    def said(case: Case) -> list[str]:
        return [" ".join(turns[-1]["content"].split()) for turns in case.histories]

    def in_python(case: Case, **settings: Any) -> None:
        dialoflow.generate_replies(model, tokenizer, case.histories, **length, **settings)

    named, length = (
        [*filter(None, [args.checkpoint])],
        dict.fromkeys(("min_new_tokens", "max_new_tokens"), REPLY_TOKENS),
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in length.items()]
    model, tokenizer = dialoflow.load_for_replies(*named)
    piped = pipeline("text-generation", model=model, tokenizer=tokenizer)
    dialoflow.generate_replies(model, tokenizer, [["Hello"]], steer=TOPIC)
    yield "generate_replies", 50, in_python
    yield "the same with steer", 50, lambda case: in_python(case, steer=TOPIC)
    yield "the pipeline, batch_size=16", 50, lambda case: piped(case.histories, batch_size=16, **length)
    yield "dialoflow generate", 50, generate
    yield "the same with --steer", 50, lambda case: generate(case, "--steer", TOPIC)
    yield "Chat.reply", 250, lambda case: list(map(dialoflow.Chat(model, tokenizer, **length).reply, said(case)))
    yield "dialoflow chat", 250, lambda case: run_command("chat", *named, *flags, typed="\n".join(said(case)))


GROUPS = {group.__name__: group for group in (logs, scorers, replies)}


def _dialogues(source: Path, count: int, turns: int | None) -> list[list[Turn]]:
    every = (row["messages"][:turns] for row in read_dialogues(source, ReadOptions()))
    whole = (found for found in every if len(found) >= 4 and all(turn["content"] for turn in found))
    chosen = list(islice(whole, max(count, 2000)))
    return random.Random(0).sample(chosen, count)


def _cells(feature: Feature, dialogues: list[list[Turn]], many: int, stem: Path) -> list[str]:
    """The seconds for few and for many, each with its count."""
    name, divisor, work = feature
    few = MIN_RATED if "calibrate" in name else FEW
    counts = [few, *[many // divisor] * (many // divisor > few)]
    cases = [Case(dialogues[:count], stem.with_name(f"{stem.name}{count}")) for count in counts]
    return [*(f"{seconds(partial(work, case.written())):.2f} ({len(case.dialogues):,})" for case in cases), ""][:2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("data_dir", type=Path, help="the folder that docs/training.md describes")
    parser.add_argument("--only", nargs="+", default=GROUPS, choices=GROUPS)
    parser.add_argument("--many", type=int, default=10_000)
    parser.add_argument("--checkpoint", help="a DialoFlow model that scores too, and replies for the shipped one")
    args = parser.parse_args()
    kinds = {
        "short": (1, _dialogues(args.data_dir / "self_dialogue", max(args.many, MIN_RATED), 4)),
        "long": (LONG_SHARE, _dialogues(args.data_dir / "mt_bench_101", max(args.many // LONG_SHARE, MIN_RATED), None)),
    }
    for kind, (_, dialogues) in kinds.items():
        words = sum(len(turn["content"].split()) for turns in dialogues for turn in turns) / len(dialogues)
        print(f"A {kind} dialogue has {sum(map(len, dialogues)) / len(dialogues):.1f} turns and {words:.0f} words.")
    for group in args.only:
        table = [[f"{group}: seconds", *(f"{amount} {kind}" for kind in kinds for amount in ("few", "many"))]]
        with TemporaryDirectory() as folder:
            for feature in GROUPS[group](args):
                table.append([feature[0]])
                for kind, (share, dialogues) in kinds.items():
                    table[-1] += _cells(feature, dialogues, args.many // share, Path(folder, kind))
        print(f"\n{text_table(table)}", flush=True)


if __name__ == "__main__":
    main()
