"""Rebuild the word list and the weights of the findings."""

import argparse
import textwrap
from pathlib import Path

import numpy as np

import dialoflow.scoring.findings
from dialoflow.runtime.tables import text_table
from dialoflow.scoring.findings.linear import WEIGHTS_FILE
from recipes.findings.corpora import common_words, read_corpora
from recipes.findings.cuts import cut_classifier
from recipes.findings.kinds import KindData


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.findings", description=__doc__)
    parser.add_argument("data_dir", type=Path, help="the folder of corpora that docs/findings.md describes")
    parser.add_argument("--cache", type=Path, default=Path("runs/findings/vectors.npz"), help="of sentence vectors")
    args = parser.parse_args()

    package, corpora = Path(dialoflow.scoring.findings.__file__).parent, read_corpora(args.data_dir)
    # First, since the features read it.
    words = textwrap.fill(" ".join(common_words(corpora)), 120)
    (package / "words.txt").write_text(f"{words}\n", encoding="utf-8", newline="\n")
    data = KindData(corpora, args.cache)
    arrays = cut_classifier(corpora).arrays("cut_off")
    arrays |= data.classifier(with_vectors=False).arrays("kinds_from_text")
    arrays |= data.classifier(with_vectors=True).arrays("kinds_with_vectors")
    np.savez_compressed(package / WEIGHTS_FILE, allow_pickle=False, **arrays)
    print("With each group of wordings held out, the share of examples on which a classifier fires:")
    print(text_table(data.held_out_table()))


if __name__ == "__main__":
    main()
