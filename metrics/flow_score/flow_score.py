"""The Flow score as an `evaluate` metric."""

import datasets
import evaluate

import dialoflow
import dialoflow.analysis.summary

_INPUTS = """
Args:
    dialogues: Each a list of messages with `role` and `content`, or of alternating strings with the user first.
    model_id: A DialoFlow checkpoint's folder or Hub name. Without it, the default scorer.
    protocol, dtype, allow_unvalidated, device: As for `dialoflow.FlowScorer.from_pretrained`.
Returns:
    flow_score: The mean over the scored dialogues. Lower is better.
    interval: Its 95% interval.
    scores, similarities: Those of each dialogue.
    quality: The mean quality, from 0 to 1. Higher is better.
    signature: Names all that decides the numbers.
"""


class FlowScore(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        message = {"role": datasets.Value("string"), "content": datasets.Value("string")}
        return evaluate.MetricInfo(
            description="How far a bot's replies stray from the flow that a DialoFlow model expects.",
            citation="Li, Zhang, Fei, Feng and Zhou. Conversations Are Not Flat. ACL 2021. arXiv:2106.02227.",
            inputs_description=_INPUTS,
            features=[
                datasets.Features({"dialogues": datasets.List(turn)}) for turn in (datasets.Value("string"), message)
            ],
        )

    def _compute(self, dialogues: list, model_id: str | None = None, **options: object) -> dict:
        results = dialoflow.FlowScorer.from_pretrained(model_id, **options).score(dialogues)
        summary = dialoflow.analysis.summary.summarise(results)
        mean = summary["systems"][0]["flow_score"]
        return {
            "flow_score": mean["value"],
            "quality": summary["systems"][0]["quality"]["value"],
            "interval": [mean["low"], mean["high"]],
            "scores": [result["flow_score"] for result in results],
            "similarities": [result["similarities"] for result in results],
            "signature": summary["signature"],
        }
