"""The result of scoring one dialogue, as `FlowScorer.score` gives it and a score file stores it."""

from typing import Literal, NotRequired, TypedDict

type Finding = Literal[
    "empty",
    "error_text",
    "cut_off",
    "off_topic",
    "repeats_itself",
    "echoes_user",
    "canned_fallback",
    "other_language",
    "loops",
    "user_complains",
    "user_repeats",
]

FINDINGS: dict[Finding, str] = {
    "empty": "The reply is empty.",
    "error_text": "The reply is an error message, or a template that was not filled in.",
    "cut_off": "The reply stops in the middle.",
    "off_topic": "The reply has little to do with the conversation.",
    "repeats_itself": "The bot repeats one of its earlier replies.",
    "echoes_user": "The bot says the user's words back.",
    "canned_fallback": "The reply is a stock fallback, not an answer.",
    "other_language": "The reply is in another language than the user's.",
    "loops": "The reply says the same words over and over.",
    "user_complains": "The user complains about this reply.",
    "user_repeats": "The user has to repeat the request after this reply.",
}


class TurnResult(TypedDict):
    index: int  # Into the dialogue's turns, and into `similarities`.
    quality: float | None
    findings: list[Finding]


class Result(TypedDict):
    """Score files of version 0.1 lack `content`, `quality`, `turns` and `out_of_scope`."""

    id: str | int
    signature: str
    reason: str | None  # Why there is no score.
    content: NotRequired[str]  # The `content_digest` of the dialogue.
    system: NotRequired[str]
    digest: NotRequired[str]  # Of the record and the settings, for resuming a score file.
    quality: NotRequired[float | None]
    turns: NotRequired[list[TurnResult]]
    out_of_scope: NotRequired[str | None]  # Why the model cannot judge this dialogue; its `quality` is then None.
    flow_score: NotRequired[float | None]
    similarities: NotRequired[list[float]]
    bot_turns: NotRequired[list[int]]
    turn_scores: NotRequired[list[float]]
    perplexity: NotRequired[float | None]
    fed: NotRequired[float | None]
    predicted_rating: NotRequired[float | None]
    predicted_rating_is: NotRequired[str]
