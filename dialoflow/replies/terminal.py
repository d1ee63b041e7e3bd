"""A chat on standard input and output."""

import sys
from typing import Any

import torch
from transformers import PreTrainedModel, TextStreamer

from dialoflow.data.options import report_left_out
from dialoflow.replies.chat import Chat
from dialoflow.runtime.tables import printable
from tokenization_dialoflow import DialoFlowTokenizer


class _PrintableStreamer(TextStreamer):
    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        super().on_finalized_text(printable(text))  # The line stays open for the mark of a cut reply.


def converse(model: PreTrainedModel, tokenizer: DialoFlowTokenizer, seed: int | None, **generation: Any) -> None:
    if seed is not None:
        torch.manual_seed(seed)
    chat = Chat(model, tokenizer, **generation)
    while True:
        try:
            text = input("you: " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        if text in ("/quit", "/exit"):
            return
        if text == "/reset":
            chat = Chat(model, tokenizer, **generation)
        elif text.split()[:1] == ["/steer"]:
            chat.generation["steer"] = text.removeprefix("/steer").strip() or None
        elif text:
            print("bot: " if sys.stdin.isatty() else f"you: {printable(text)}\nbot: ", end="", flush=True)
            reply = chat.reply(text, _PrintableStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True))
            print(" [cut]" if reply.cut else "", flush=True)
            report_left_out(chat.left_out, "The window is full. Left out")
            chat.left_out.clear()
