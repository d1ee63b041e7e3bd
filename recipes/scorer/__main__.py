"""Rebuild the scorer that ships with the package: python -m recipes.scorer DATA"""

import argparse
from pathlib import Path

import numpy

from dialoflow import FlowScorer
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.scoring.flow import DEFAULT_SCORER
from recipes.scorer.head import train_head
from recipes.scorer.judge import (
    FITTED_SETS,
    Mix,
    fit_weights,
    mean_features,
    read_rated,
    unweighted_judge,
    with_weights,
)

parser = argparse.ArgumentParser(prog="python -m recipes.scorer", description=__doc__)
parser.add_argument("data_dir", type=Path, help="the folder of public data that docs/results.md describes")
parser.add_argument("--work-dir", type=Path, default=Path("runs/scorer"))
parser.add_argument("--output", type=Path, default=DEFAULT_SCORER)
args = parser.parse_args()

scorer = FlowScorer.from_pretrained(train_head(args.data_dir, args.work_dir))
validation = scorer.read(list(read_dialogues(args.work_dir / "validation", ReadOptions())))
human = [reading for reading in validation if reading.bot_turns]
judge = unweighted_judge(scorer, human)
rated = (read_rated(scorer, args.data_dir / name) for name in FITTED_SETS)
weights = fit_weights([(mean_features(judge, found.readings), found.ratings) for found in rated], Mix())
scorer.model.config.name_or_path = ""
scorer.model.save_pretrained(args.output)
with_weights(judge, weights, numpy.vstack([judge.features(reading) for reading in human])).save(args.output)
