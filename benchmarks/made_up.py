"""A GPT-2 with random weights and dialogues of made-up words, in the folders that the benchmarks read."""

import json
import zipfile
from itertools import chain, islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy
from tokenizers.pre_tokenizers import ByteLevel
from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

_SPACE, _END = "Ġ", "<|endoftext|>"


def save_gpt2(folder: Path, **shape: Any) -> list[str]:
    """Gives the words of its vocabulary, which are one token each. `shape` changes that of GPT-2 base."""
    config, alphabet = GPT2Config(bos_token_id=None, eos_token_id=None, **shape), sorted(ByteLevel.alphabet())
    spellings = chain.from_iterable(product(ascii_lowercase, repeat=length) for length in range(1, 5))
    words = list(map("".join, islice(spellings, config.vocab_size - len(alphabet) - 1)))
    tokens = [*alphabet, *(_SPACE + word for word in words), _END]
    merges = [(_SPACE + word[:-1], word[-1]) for word in words]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    GPT2Tokenizer(vocab=vocabulary, merges=merges, add_prefix_space=True).save_pretrained(folder)
    config.bos_token_id = config.eos_token_id = vocabulary[_END]
    GPT2LMHeadModel(config).save_pretrained(folder)
    return words


def dialogues(words: list[str], count: int, mean_turns: float, mean_words: float) -> list[list[str]]:
    """Their lengths have a long tail, and their words follow Zipf's law."""
    generator = numpy.random.default_rng(0)
    turns = 2 + generator.negative_binomial(3, 3 / (mean_turns + 1), count)
    lengths = 1 + generator.negative_binomial(2, 2 / (mean_words + 1), turns.sum())
    ranks = (len(words) ** generator.random(lengths.sum())).astype(int) - 1
    drawn = (words[rank] for rank in ranks.tolist())
    texts = (" ".join(islice(drawn, length)) for length in lengths.tolist())
    return [list(islice(texts, length)) for length in turns.tolist()]


def save_data(folder: Path, words: list[str], trained: int, scored: int) -> None:
    """Stand-ins for DailyDialog and DSTC9, of about their lengths."""
    for name in ("dailydialog", "dstc9"):
        (folder / name).mkdir(parents=True)
    lines = (" __eou__ ".join([*turns, "\n"]) for turns in dialogues(words, trained, 8, 14))
    with zipfile.ZipFile(folder / "dailydialog/train.zip", "w") as archive:
        archive.writestr("train/dialogues_train.txt", "".join(lines))
    rows = (json.dumps({"messages": turns}) + "\n" for turns in dialogues(words, scored, 28, 11))
    (folder / "dstc9/dialogues.jsonl").write_text("".join(rows), encoding="utf-8")
