"""The reply metrics of DialoGPT and the DialoFlow paper as an `evaluate` metric."""

import datasets
import evaluate

import dialoflow

_INPUTS = """
Args:
    predictions: The replies. In scripts without spaces, such as Chinese, each character counts as a word.
    references: A list of references for each reply.
    meteor: Add METEOR 1.5, which needs Java.
Returns:
    nist_2, nist_4, bleu_2, bleu_4, entropy_4, dist_1, dist_2, mean_length, and meteor if asked.
"""


class ReferenceMetrics(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Multi-reference NIST and BLEU as mteval-v14c computes them, METEOR 1.5, and diversity.",
            citation="Li, Zhang, Fei, Feng and Zhou. Conversations Are Not Flat. ACL 2021. arXiv:2106.02227.",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": text, "references": datasets.List(text)}),
        )

    def _compute(self, predictions: list[str], references: list[list[str]], meteor: bool = False) -> dict[str, float]:
        return dialoflow.reference_metrics(predictions, references, meteor)
