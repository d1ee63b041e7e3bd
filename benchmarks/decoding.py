"""Replies of 20 tokens, against stock `generate` and CTranslate2 int8 on flat GPT-2."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, pipeline

from benchmarks.measure import Table, apart, dialoflow_model, histories_of, seconds, weight_counts
from dialoflow import DialoFlowTokenizer, generate_replies, use_int8
from dialoflow.runtime.precision import narrow_for_replies
from tokenization_dialoflow import MARKERS_PER_UTTERANCE

NEW_TOKENS = 20
ROWS = [("greedy", 1), ("greedy", 8), ("sampling", 1), ("sampling", 8), ("beam 5", 1), ("beam 5", 8), ("beam 10", 8)]
MODES: dict[str, dict[str, Any]] = {
    "greedy": {"do_sample": False},
    "sampling": {"do_sample": True, "temperature": 0.7, "top_k": 50, "top_p": 0.9},
    "beam 5": {"do_sample": False, "num_beams": 5},
    "beam 10": {"do_sample": False, "num_beams": 10},
}
Replier = Callable[..., object]  # (histories, **generation)


def _rows(args: Namespace) -> list[tuple[str, int]]:
    return [(mode, size) for mode, size in ROWS if not args.modes or mode in args.modes]


def _flat_text(history: list[dict[str, str]]) -> str:
    return "".join(message["content"] + "<|endoftext|>" for message in history)


def _ours(args: Namespace) -> Replier:
    model, tokenizer = dialoflow_model(args)
    return partial(generate_replies, narrow_for_replies(model, args.dtype), tokenizer)


def _our_int8(args: Namespace) -> Replier:
    model, tokenizer = dialoflow_model(args)
    return partial(generate_replies, use_int8(model), tokenizer)


def _our_pipeline(args: Namespace) -> Replier:
    model, tokenizer = dialoflow_model(args)
    chat = pipeline(
        "text-generation", model=narrow_for_replies(model, args.dtype), tokenizer=tokenizer, device=args.device
    )
    return lambda histories, **generation: chat(histories, batch_size=len(histories), **generation)


def _stock(args: Namespace) -> Replier:
    model = GPT2LMHeadModel.from_pretrained(args.model, dtype=args.dtype).to(args.device)
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left", pad_token="<|endoftext|>")

    def reply(histories: list[Any], **generation: Any) -> object:
        inputs = tokenizer(list(map(_flat_text, histories)), padding=True, return_tensors="pt").to(args.device)
        sequences = model.generate(**inputs, pad_token_id=tokenizer.pad_token_id, **generation)
        return tokenizer.decode(sequences[:, -NEW_TOKENS:])

    return reply


def _ctranslate2(args: Namespace) -> Replier:
    import ctranslate2

    threads = torch.get_num_threads()
    generator = ctranslate2.Generator(args.converted, args.device.type, compute_type="int8", intra_threads=threads)
    tokenizer = AutoTokenizer.from_pretrained(args.model)

    def reply(histories: list[Any], **generation: Any) -> object:
        results = generator.generate_batch(
            [tokenizer.tokenize(_flat_text(history)) for history in histories],
            include_prompt_in_result=False,
            min_length=generation["min_new_tokens"],
            max_length=generation["max_new_tokens"],
            beam_size=generation.get("num_beams", 1),
            sampling_topk=generation.get("top_k", 1),
            sampling_topp=generation.get("top_p", 1),
            sampling_temperature=generation.get("temperature", 1),
        )
        assert all(len(result.sequences_ids[0]) == generation["max_new_tokens"] for result in results)
        return tokenizer.decode([result.sequences_ids[0] for result in results])

    return reply


def _convert(args: Namespace) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(args.model).convert(args.converted, quantization="int8", force=True)


def _times(args: Namespace, build: Callable[[Namespace], Replier], histories: list[Any]) -> list[float]:
    """Milliseconds a reply, for each row."""
    reply = build(args)
    reply(histories[:1], min_new_tokens=2, max_new_tokens=2)
    length = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return [
        1000 / size * seconds(partial(reply, histories[:size], **MODES[mode], **length), args.repeats)
        for mode, size in _rows(args)
    ]


def _floor(args: Namespace, prompt_tokens: float, size: int, beams: int) -> float:
    """Milliseconds a reply, if each pass took only the longer of its products and of reading the weights."""
    blocks, head = weight_counts(args)
    reading = (blocks + head) * args.dtype.itemsize / args.bandwidth
    prompt = max(reading, 2 * size * (prompt_tokens * blocks + head) / args.flops)
    return 1000 / size * (prompt + (NEW_TOKENS - 1) * max(reading, 2 * size * beams * (blocks + head) / args.flops))


def run(args: Namespace) -> Table:
    histories = histories_of(args)
    encoded = DialoFlowTokenizer.from_gpt2(args.model).encode_dialogues(histories)
    lengths = [sum(map(len, dialogue)) for dialogue in encoded]
    markers = MARKERS_PER_UTTERANCE * args.turns + 1
    room = GPT2Config.from_pretrained(args.model).n_positions - NEW_TOKENS - markers
    histories = [history for history, length in zip(histories, lengths, strict=True) if length <= room]
    lengths = [length for length in lengths if length <= room]
    # CTranslate2 reads a batch's prompts at once only up to the shortest, so it gets prompts of one length.
    usual = Counter(lengths).most_common(1)[0][0]
    even = [history for history, length in zip(histories, lengths, strict=True) if length == usual][:8]
    has_peer = len(even) == 8 and find_spec("ctranslate2") is not None

    ours, our_memory = apart(_times, args, _ours, histories[:8])
    piped, piped_memory = apart(_times, args, _our_pipeline, histories[:8])
    stock, stock_memory = apart(_times, args, _stock, histories[:8])
    table: Table = [
        [f"ms a reply to {fmean(lengths[:8]):.0f} text tokens", "ours", "pipeline", "stock", "ratio", "of the limit"]
    ]
    for (mode, size), own, through_pipeline, peer in zip(_rows(args), ours, piped, stock, strict=True):
        floor = _floor(args, fmean(lengths[:size]) + markers, size, MODES[mode].get("num_beams", 1))
        times = (f"{time:.0f}" for time in (own, through_pipeline, peer))
        table.append([f"{mode}, batch {size}", *times, f"{peer / own:.2f}x", f"{floor / own:.0%}"])
    table.append(["peak GB", *(f"{memory:.1f}" for memory in (our_memory, piped_memory, stock_memory)), "", ""])
    if has_peer:
        with TemporaryDirectory() as args.converted:
            apart(_convert, args)
            peers, peer_memory = apart(_times, args, _ctranslate2, even)
        fastest, own_memory = apart(_times, args, _our_int8 if args.device.type == "cpu" else _ours, even)
        columns = [
            ["ours, int8" if args.device.type == "cpu" else "ours", "CTranslate2 int8", "ratio"],
            *([f"{own:.0f}", f"{peer:.0f}", f"{peer / own:.2f}x"] for own, peer in zip(fastest, peers, strict=True)),
            [f"{own_memory:.1f}", f"{peer_memory:.1f}", ""],
        ]
        table = [[*row, *more] for row, more in zip(table, columns, strict=True)]
    return table
