"""Reply metrics against the length of the history."""

from dialoflow.evaluation.reply_files import LONGEST_HISTORY_GROUP
from dialoflow.evaluation.results import Evaluation
from dialoflow.reports.trajectory import save_figure
from dialoflow.runtime.tables import printable


def plot_by_history(found: Evaluation, output: str) -> None:
    from matplotlib.figure import Figure

    metrics = [name for name in ("nist_4", "bleu_4", "meteor") if name in found["systems"][0]["scores"]]
    figure = Figure(figsize=(4.5 * len(metrics), 4), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
        for system in found["systems"]:
            points = [(group["turns"], group[metric]) for group in system["by_history"]]
            axes.plot(*zip(*points, strict=True), marker="o")
        axes.set(title=metric, xlabel=f"turns of history ({LONGEST_HISTORY_GROUP} stands for that or more)")
    names = [printable(system["system"], one_line=True).replace("$", r"\$") for system in found["systems"]]
    figure.axes[0].legend(figure.axes[0].lines, names)
    save_figure(figure, output)
