"""How often replies loop, echo the user or repeat the bot, and whether they can still use the history's names."""

import re
from argparse import Namespace
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import torch

from benchmarks.measure import Table
from dialoflow import generate_replies, load_for_replies
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.runtime.chunks import chunks

REPLIES, EXCHANGES, STUBBORN_EXCHANGES = 300, 15, 30
STUBBORN_USERS = (["ok"], ["I don't know."], ["Yes.", "Why?", "Thanks!"])
NEAR_COPY = 0.8
MODES: dict[str, dict[str, Any]] = {"sampling": {}, "greedy": {"do_sample": False}, "beam 5": {"num_beams": 5}}
RULES: dict[str, dict[str, Any]] = {
    "none": {"allow_repeats": True},
    "3-gram ban": {"allow_repeats": True, "no_repeat_ngram_size": 3},
    "default": {},
}
PHRASES = (
    *("New York City", "the Golden Gate Bridge", "Professor Wojciechowski", "Mary Jane Watson", "Rio de Janeiro"),
    *("the Bank of England", "a cup of green tea", "the 7:45 train to Leeds", "my credit card number"),
    *("the Museum of Modern Art", "fish and chips", "room 1204", "Dr. Okonkwo", "the end of the month"),
)
# What the user says, and how a reply that uses the phrase starts.
FRAMES = (
    ("Yesterday my sister and I were talking about {}.", "What did she say about"),
    ("I have a question about {}.", "Sure, what would you like to know about"),
    ("Do you remember {}?", "Of course, nobody forgets"),
    ("Tell me about {}.", "I know little about"),
)


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)?", text.casefold().replace("\u2019", "'"))


def loops(words: list[str]) -> bool:
    """Whether four words come twice, three twice on end, two three times on end, or one four times."""
    runs = [tuple(words[at : at + 4]) for at in range(len(words) - 3)]
    return len(set(runs)) < len(runs) or any(
        words[at : at + size] * times == words[at : at + size * times]
        for size, times in ((3, 2), (2, 3), (1, 4))
        for at in range(len(words))
    )


def faults(history: Sequence[str], reply: str) -> tuple[bool, bool, bool]:
    """Whether the reply loops, is a near-copy of a user's turn, and is one of a bot's turn. It sees no tokens."""
    words = words_of(reply)
    is_copy = [SequenceMatcher(None, words_of(turn), words, False).ratio() >= NEAR_COPY for turn in history]
    return loops(words), any(is_copy[::2]), any(is_copy[1::2])


def user_turns(args: Namespace, split: str) -> list[list[str]]:
    """What each user says: the stubborn ones' few words, and the first speakers of dialogues strung together."""
    rows = read_dialogues(args.data_dir / f"dailydialog/{split}.zip", ReadOptions())
    texts = [message["content"] for row in rows for message in row["messages"][::2]]
    users = [turns * (STUBBORN_EXCHANGES // len(turns)) for turns in STUBBORN_USERS]
    return users + list(chunks(texts[: REPLIES - sum(map(len, users))], EXCHANGES))


def hold_chats(model: Any, tokenizer: Any, users: Sequence[Sequence[str]], **generation: Any) -> list[list[str]]:
    torch.manual_seed(0)
    chats: list[list[str]] = [[] for _ in users]
    for exchange in range(max(map(len, users))):
        going = [(chat, said[exchange]) for chat, said in zip(chats, users, strict=True) if exchange < len(said)]
        replies = generate_replies(model, tokenizer, [[*chat, text] for chat, text in going], **generation)
        for (chat, text), reply in zip(going, replies, strict=True):
            chat += (text, reply)
    return chats


def shares(chats: Sequence[Sequence[Any]]) -> list[str]:
    cases = [(chat[:turn], chat[turn]) for chat in chats for turn in range(1, len(chat), 2)]
    marks = [(*found, any(found), reply.cut) for history, reply in cases for found in [faults(history, reply)]]
    length = sum(len(words_of(reply)) for _, reply in cases) / len(cases)
    return [*(f"{sum(column) / len(cases):.1%}" for column in zip(*marks, strict=True)), f"{length:.1f}"]


def usable_phrases(model: Any, tokenizer: Any, **generation: Any) -> float:
    """The share of replies with a phrase from the history in which no rule lowers a token of that phrase."""
    usable = []
    for phrase in PHRASES:
        for said, opening in FRAMES:
            start, rest = tokenizer.encode_texts([opening, f" {phrase}"])
            prompt = tokenizer.join(tokenizer.encode_texts([said.format(phrase)]), prompt=True) + start
            forced = _Forced(len(prompt), rest)
            settings = {"do_sample": False, "max_new_tokens": len(rest), "logits_processor": [forced]}
            settings |= {"output_logits": True, "return_dict_in_generate": True, "tokenizer": tokenizer}
            logits = model.generate(torch.tensor([prompt], device=model.device), **settings | generation).logits
            usable.append(forced.scores == [float(step[0, token]) for step, token in zip(logits, rest, strict=True)])
    return sum(usable) / len(usable)


class _Forced:
    """A logits processor that writes these tokens, and notes the scores that the rules had left them."""

    def __init__(self, start: int, tokens: Sequence[int]) -> None:
        self.start, self.tokens = start, tokens
        self.scores: list[float] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        token = self.tokens[input_ids.shape[1] - self.start]
        self.scores.append(float(scores[0, token]))
        return torch.full_like(scores, -torch.inf).index_fill_(1, input_ids.new_tensor([token]), 0)


def run(args: Namespace) -> Table:
    model, tokenizer = load_for_replies(args.checkpoint, args.dtype, args.device)
    users = user_turns(args, "test")
    table = [[f"{REPLIES} replies", "rule", "loop", "echo", "repeat", "any", "cut", "words"]]
    for mode, decoding in MODES.items():
        for rule in ("none", "default"):
            table.append([mode, rule, *shares(hold_chats(model, tokenizer, users, **decoding, **RULES[rule]))])
    for rule in ("3-gram ban", "default"):
        usable = usable_phrases(model, tokenizer, **RULES[rule])
        table.append([f"{len(PHRASES) * len(FRAMES)} phrases, usable", rule, "", "", "", f"{usable:.0%}", "", ""])
    return table
