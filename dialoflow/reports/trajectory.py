"""A conversation's contexts as a path in two dimensions."""

import io
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy

from dialoflow.analysis.statistics import Array
from dialoflow.data.files import Source
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.data.records import Dialogue
from dialoflow.models.reading import Reading
from dialoflow.reports.paths import first_read
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.tables import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

USER_COLOUR, BOT_COLOUR = "#0072b2", "#d55e00"
_LISTED_TURNS = 40


def pick_dialogue(source: Source, options: ReadOptions, identifier: str | None) -> Dialogue:
    row = next((row for row in read_dialogues(source, options) if identifier in (None, row["id"])), None)
    if row is None:
        raise ValueError(f"No dialogue has the id {identifier!r}. `dialoflow score` prints the ids.")
    return cast(Dialogue, row)


def project(contexts: Array, method: str) -> Array:
    if len(contexts) < 3:
        raise ValueError(f"A plot needs 3 utterances, and this dialogue has {len(contexts)}.")
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if method == "pca":
        return PCA(2, random_state=0).fit_transform(contexts)
    return TSNE(perplexity=min(30, max(1.5, (len(contexts) - 1) / 3)), random_state=0).fit_transform(contexts)


def save_figure(figure: Figure, output: str) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=Path(output).suffix.lstrip(".") or "png", dpi=130)
    write_whole(output, image.getvalue())


def plot_trajectory(reading: Reading, method: str, title: str, output: str) -> None:
    from matplotlib.figure import Figure

    first = first_read(reading)
    points = project(numpy.asarray(reading.contexts)[first:], method)
    bot_turns = {*range(first), *reading.bot_turns}
    colours = [BOT_COLOUR if turn in bot_turns else USER_COLOUR for turn in range(len(reading.texts))]
    figure = Figure(figsize=(13, 7), layout="constrained")
    axes, transcript = figure.subplots(1, 2, width_ratios=(4, 3))
    arrow = {"arrowstyle": "->", "color": "#999", "shrinkA": 10, "shrinkB": 10}
    for start, end in zip(points, points[1:], strict=False):
        axes.annotate("", xy=end, xytext=start, arrowprops=arrow, zorder=1)
    for name, colour in (("user", USER_COLOUR), ("bot", BOT_COLOUR)):
        axes.scatter(*points[numpy.array(colours[first:]) == colour].T, s=330, color=colour, label=name, zorder=2)
    for number, point in enumerate(points, first + 1):
        axes.text(*point, str(number), color="white", ha="center", va="center", fontsize=9, zorder=3)
    axes.set(xticks=[], yticks=[])
    projection = "PCA" if method == "pca" else "t-SNE"
    axes.set_title(f"{printable(title, one_line=True)}: the context after each turn ({projection})", parse_math=False)
    axes.legend(markerscale=0.5)

    starts = (printable(textwrap.fill(text[:200], 80, max_lines=1)) for text in reading.texts)
    lines = [f"{number}. {text}" for number, text in enumerate(starts, 1)]
    if len(lines) > _LISTED_TURNS:
        lines[_LISTED_TURNS - 1 :] = [f"and {len(lines) - _LISTED_TURNS + 1} more"]
    transcript.axis("off")
    for place, (line, colour) in enumerate(zip(lines, colours, strict=False)):
        height = 1 - place / max(len(lines), 24)
        transcript.text(0, height, line, color=colour, fontsize=8.5, va="top", parse_math=False, in_layout=False)
    save_figure(figure, output)
