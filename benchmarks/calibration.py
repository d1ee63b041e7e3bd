"""What a calibration on 50 ratings does to the default scorer's agreement with the ratings of other dialogues."""

import random
from argparse import Namespace
from collections.abc import Iterator
from statistics import fmean

import numpy
from scipy.stats import spearmanr

from benchmarks.measure import Table
from dialoflow import FlowScorer
from dialoflow.analysis.agreement import RatedLog
from dialoflow.analysis.calibration import features
from dialoflow.analysis.fitting import fit
from dialoflow.analysis.statistics import Array
from dialoflow.data.options import ReadOptions

SETS = ("fed", "dstc9", "ji2022", "duo_wow", "llm_rubric")
DIALOGUES, RATED, DRAWS = 150, 50, 100


def rated_sample(scorer: FlowScorer, log: RatedLog) -> tuple[Array, Array, Array]:
    """The features, ratings and systems of different dialogues. FED's ratings of single replies are left out."""
    rated = list({item.content: (row, item) for row, item in log if "response" not in row}.values())
    rows, items = zip(*random.Random(0).sample(rated, min(DIALOGUES, len(rated))), strict=True)
    kept = [
        (features(reading, result), item.rating, item.system)
        for item, (reading, result) in zip(items, scorer.read_and_score(rows), strict=True)
        if result["quality"] is not None
    ]
    inputs, ratings, systems = map(numpy.array, zip(*kept, strict=True))
    return inputs, ratings, systems


def draws(inputs: Array, ratings: Array, systems: Array, as_marks: bool) -> Iterator[tuple[float, float]]:
    """Spearman's correlation of `quality` and of a calibration, on the dialogues that each draw leaves."""
    generator = numpy.random.default_rng(0)
    given = (ratings >= numpy.median(ratings)) * 1.0 if as_marks else ratings
    for _ in range(DRAWS):
        seen, rest = numpy.split(generator.permutation(len(ratings)), [RATED])
        predicted = fit(inputs[seen], given[seen], systems[seen].tolist(), "").calibration.ratings(inputs[rest])
        yield spearmanr(inputs[rest, 0], ratings[rest]).statistic, spearmanr(predicted, ratings[rest]).statistic


def table_row(name: str, inputs: Array, ratings: Array, systems: Array) -> list[str]:
    plain, calibrated = numpy.array(list(draws(inputs, ratings, systems, as_marks=False))).T
    from_marks = fmean(after for _, after in draws(inputs, ratings, systems, as_marks=True))
    gains = calibrated - plain
    means = (f"{value:.3f}" for value in (plain.mean(), calibrated.mean(), from_marks))
    return [
        name,
        str(len(ratings)),
        *means,
        str((gains > 1e-9).sum()),
        str((gains < -1e-9).sum()),
        f"{gains.min():+.3f}",
    ]


def run(args: Namespace) -> Table:
    scorer = FlowScorer.from_pretrained()
    header = ["calibration", "dialogues", "quality", "calibrated", "from 0/1 marks", "draws above", "below", "worst"]
    logs = {name: RatedLog(args.data_dir / name, ReadOptions()) for name in SETS}
    return [header, *(table_row(name, *rated_sample(scorer, log)) for name, log in logs.items())]
