"""Sentence vectors as the default scorer makes them. Each text is encoded once, and kept in a file."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dialoflow.runtime.chunks import chunks

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _encode(texts: list[str]) -> dict[str, NDArray]:
    import torch
    from transformers import AutoModel, AutoTokenizer

    from dialoflow.runtime.hardware import resolve_dtype

    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModel.from_pretrained(ENCODER, dtype=resolve_dtype("auto", torch.device("cpu")))
    lengths = dict(zip(texts, map(len, tokenizer(texts, truncation=True, max_length=256).input_ids), strict=True))
    vectors: dict[str, NDArray] = {}
    for batch in chunks(sorted(texts, key=lengths.__getitem__), 64):
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=256, return_tensors="pt")
        with torch.inference_mode():
            sums = (model(**inputs).last_hidden_state.float() * inputs.attention_mask[..., None]).sum(1)
        vectors |= zip(batch, torch.nn.functional.normalize(sums).half().numpy(), strict=True)
    return vectors


def vectors_of(texts: list[str], cache: Path) -> NDArray:
    known: dict[str, NDArray] = {}
    if cache.exists():
        with np.load(cache) as stored:
            known = dict(zip(stored["texts"].tobytes().decode().split("\0"), stored["vectors"], strict=True))
    if missing := sorted(set(texts) - known.keys()):
        known |= _encode(missing)
        cache.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache, texts=np.frombuffer("\0".join(known).encode(), np.uint8), vectors=np.stack([*known.values()]))
    return np.stack([known[text] for text in texts]).astype(np.float32)
