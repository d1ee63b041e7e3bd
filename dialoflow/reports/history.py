"""Reply metrics against the length of the history."""

from typing import Any

from dialoflow.evaluation.reply_files import LONGEST_HISTORY_GROUP
from dialoflow.reports.trajectory import save_figure


def plot_by_history(found: dict[str, Any], output: str) -> None:
    from matplotlib.figure import Figure

    metrics = [name for name in ("nist_4", "bleu_4", "meteor") if name in found["systems"][0]["scores"]]
    figure = Figure(figsize=(4.5 * len(metrics), 4), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
        for system in found["systems"]:
            points = [(group["turns"], group[metric]) for group in system["by_history"]]
            axes.plot(*zip(*points, strict=True), marker="o", label=system["system"].replace("$", r"\$"))
        axes.set(title=metric, xlabel=f"turns of history ({LONGEST_HISTORY_GROUP} stands for that or more)")
    figure.axes[0].legend()
    save_figure(figure, output)
