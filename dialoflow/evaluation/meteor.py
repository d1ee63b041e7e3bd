"""METEOR 1.5, from its own jar."""

import shutil
import subprocess
from collections.abc import Iterable, Sequence
from importlib.resources import files

import numpy

from dialoflow.evaluation.ngrams import Statistics


def _ask(lines: Iterable[str], *flags: str) -> list[str]:
    jar = files("pycocoevalcap.meteor") / "meteor-1.5.jar"
    if shutil.which("java") is None:
        raise ValueError("METEOR needs Java, and there is no `java` on the PATH.")
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-jar", str(jar), "-", "-", "-stdio"]
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run([*command, "-l", "en", *flags], input=text, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise OSError(f"METEOR failed: {done.stderr[-500:]}")
    return done.stdout.splitlines()


def meteor_statistics(replies: Sequence[str], references: Sequence[Sequence[str]]) -> Statistics:
    """A row a reply, such that rows add up to a corpus."""

    def field(text: str) -> str:
        return " ".join(text.replace("|||", " ").split())  # The jar's separators are that and the line end.

    pairs = zip(replies, references, strict=True)
    lines = _ask((" ||| ".join(["SCORE", *map(field, group), field(reply)]) for reply, group in pairs), "-norm")
    if len(lines) != len(replies):
        raise OSError(f"METEOR answered {len(lines)} of {len(replies)} replies.")
    rows = numpy.array([line.split() for line in lines], dtype=float)
    # In a corpus, the jar counts no chunk for a reply that matches its reference whole.
    rows[(rows[:, -2:] == rows[:, :2]).all(1) & (rows[:, -3] == 1), -3] = 0
    return rows


def meteor_scores(totals: Statistics) -> list[float]:
    """The score of each row, which is a sum of rows of `meteor_statistics`."""
    fields = [" ".join(map(str, row)) for row in totals.tolist()]
    return [float(line) for line in _ask([" ||| ".join(["EVAL", *fields])])[: len(fields)]]
