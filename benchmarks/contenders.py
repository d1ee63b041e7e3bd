"""The ways to reply to a batch of histories that the decoding benchmarks compare."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, pipeline

from benchmarks.engines import ENGINES
from benchmarks.measure import apart, save_model
from dialoflow import generate_replies, load_for_replies

NEW_TOKENS = 20
MODES: dict[str, dict[str, Any]] = {
    "greedy": {"do_sample": False},
    "sampling": {"do_sample": True, "temperature": 0.7, "top_k": 50, "top_p": 0.9},
    "beam 5": {"do_sample": False, "num_beams": 5},
    "beam 10": {"do_sample": False, "num_beams": 10},
}
Replier = Callable[..., object]  # (histories, **generation)


def settings(mode: str) -> dict[str, Any]:
    return MODES[mode] | {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}


def flat_text(history: list[dict[str, str]]) -> str:
    return "".join(message["content"] + "<|endoftext|>" for message in history)


def installed_engines(args: Namespace) -> list[str]:
    return [name for name, (kind, _) in ENGINES.items() if args.device.type == "cpu" and find_spec(kind.module)]


@contextmanager
def saved_models(args: Namespace, engines: bool = True) -> Iterator[None]:
    """Put `args.model` into `args.folder` for each contender, which so loads it as its users would."""
    with TemporaryDirectory() as folder:
        args.folder = Path(folder)
        apart(_save, args, installed_engines(args) if engines else [])
        yield


def _save(args: Namespace, engines: list[str]) -> None:
    width = min(256, GPT2Config.from_pretrained(args.model).n_embd)  # The shipped model's heads.
    save_model(args, str(args.folder / "ours"), flow_width=width, tie_vocabulary_heads=True)
    for name in engines:
        kind, precision = ENGINES[name]
        kind.convert(args.model, args.folder / precision, precision)


def load_ours(args: Namespace, dtype: Any) -> tuple[Any, Any]:
    return load_for_replies(str(args.folder / "ours"), dtype, args.device)


def load_engine(args: Namespace, name: str) -> Any:
    kind, precision = ENGINES[name]
    return kind(args.folder / precision, AutoTokenizer.from_pretrained(args.model))


def ours(args: Namespace, dtype: Any) -> dict[str, Replier]:
    """As the peers decode, with the default guard against repeats, and with that in a pipeline."""
    model, tokenizer = load_ours(args, dtype)

    def piped(histories: list[Any], **generation: Any) -> object:
        chat = pipeline("text-generation", model=model, tokenizer=tokenizer, device=args.device)
        return chat(histories, batch_size=len(histories), **generation)

    guarded = partial(generate_replies, model, tokenizer)
    return {"ours": partial(guarded, allow_repeats=True), "guarded": guarded, "pipeline": piped}


def stock(args: Namespace, dtype: Any) -> dict[str, Replier]:
    model = GPT2LMHeadModel.from_pretrained(args.model, dtype=dtype).to(args.device)
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left", pad_token="<|endoftext|>")

    def reply(histories: list[Any], **generation: Any) -> object:
        inputs = tokenizer(list(map(flat_text, histories)), padding=True, return_tensors="pt").to(args.device)
        sequences = model.generate(**inputs, pad_token_id=tokenizer.pad_token_id, **generation)
        return tokenizer.decode(sequences[:, -NEW_TOKENS:])

    return {"stock": reply}


def engine(args: Namespace, name: str) -> dict[str, Replier]:
    loaded = load_engine(args, name)

    def reply(histories: list[Any], **generation: Any) -> object:
        replies = loaded.generate([loaded.tokenizer.encode(flat_text(history)) for history in histories], **generation)
        assert all(len(ids) == generation["max_new_tokens"] for ids in replies)
        return loaded.tokenizer.decode(replies)

    return {name: reply}
