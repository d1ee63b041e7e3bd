"""The words that the page and the Markdown summary share."""

import re

from dialoflow.analysis.comparison import Comparison
from dialoflow.data.results import FINDINGS

METRIC_LABELS = {
    "quality": "Quality",
    "flow_score": "Flow score",
    "perplexity": "Perplexity",
    "fed": "FED",
    "predicted_rating": "Predicted rating (supervised)",
}
_LABELS = {"empty": "Empty reply", "echoes_user": "Echoes the user", "user_repeats": "User has to repeat"}
_HEADLINES = {
    "better": "{new} is better than {old}",
    "worse": "{new} is worse than {old}",
    "no clear difference": "No clear difference between {new} and {old}",
}


def digits_of(metric: str) -> int:
    return {"flow_score": 4, "perplexity": 2}.get(metric, 3)


def finding_label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " ").capitalize())


def verdict_headline(comparison: Comparison, old: str, new: str) -> str:
    return _HEADLINES[comparison["verdict"]].format(old=old, new=new)


def plain_reasons(comparison: Comparison, metric: str) -> list[str]:
    """The gate's reasons, with labels in place of field names, and the digits of the tables beside them."""
    words = {name: f"“{finding_label(name)}”" for name in (*FINDINGS, *comparison["coverage"])}
    words |= {"flow_score": "Flow score", "predicted_rating": "predicted rating", "fed": "FED"}
    for value in (comparison["baseline"]["value"], comparison["candidate"]["value"]):
        if value is not None:
            words[f"{value:.4f}"] = f"{value:.{digits_of(metric)}f}"
    known = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)")
    sentences = (known.sub(lambda match: words[match[0]], reason) for reason in comparison["reasons"])
    return [sentence[0].upper() + sentence[1:] for sentence in sentences]


def validation_warning(cause: str) -> str:
    return f"Unvalidated model: {cause}. These scores may mean nothing."
