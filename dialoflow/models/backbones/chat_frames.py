"""What a chat template writes around the turns, taken from it once so that users' text never passes through it."""

from typing import TypedDict

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from dialoflow.data.turns import ROLES


class ChatFrames(TypedDict):
    opening: str  # All before the user's first word.
    user: str  # From the user's last word to the assistant's first.
    assistant: str  # From the assistant's last word to the user's first.


def chat_frames(tokenizer: PreTrainedTokenizerBase) -> ChatFrames:
    """They are saved with the head: some templates write today's date, which would change the scores daily."""
    if not tokenizer.chat_template:
        return {"opening": f"{tokenizer.bos_token or ''}User:\n", "user": "\nAssistant:\n", "assistant": "\nUser:\n"}
    # Five turns, since some templates treat the last exchange differently.
    stand_in = "DIALOFLOWTURN"
    messages = [{"role": ROLES[turn % 2], "content": stand_in} for turn in range(5)]
    try:
        pieces = str(tokenizer.apply_chat_template(messages, tokenize=False)).split(stand_in)
    except TemplateError as error:
        raise ValueError(f"The chat template of {tokenizer.name_or_path} refuses a dialogue: {error}") from error
    if len(pieces) != len(messages) + 1 or not all(pieces[1:3]):
        raise ValueError(f"The chat template of {tokenizer.name_or_path} does not write each turn once, set apart.")
    return {"opening": pieces[0], "user": pieces[1], "assistant": pieces[2]}
