"""The authors' checkpoints as ordinary DialoFlow folders."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi
from safetensors.torch import load_file
from tokenizers import AddedToken
from torch import Tensor
from transformers import AutoTokenizer, GPT2Tokenizer

from configuration_dialoflow import DialoFlowConfig
from dialoflow.hub.cards import authors_card
from dialoflow.hub.pickles import attribute, named_tensors, read_pickle
from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.runtime.files import new_folder
from tokenization_dialoflow import DialoFlowTokenizer

logger = logging.getLogger("dialoflow")

# In the order of their ids in the released files. A pickle's own ids win.
_ADDED_TOKENS = ("<bos>", "<eos>", "<info>", "<speaker1>", "<speaker2>", "<empty>", "<pad>")
_TOKEN_ROLES = {
    "eos_token": "<eos>",
    "pad_token": "<pad>",
    "context_token": "<empty>",
    "speaker1_token": "<speaker1>",
    "speaker2_token": "<speaker2>",
}
_HEADS_BY_WIDTH = {768: 12, 1024: 16, 1280: 20, 1600: 25}
_PREFIXES = {"speak_model.": "transformer.", "planing_model.": "flow."}
_NEEDED = (
    "speak_model.wte.weight",
    "speak_model.wpe.weight",
    "planing_model.wpe.weight",
    "lm_head.weight",
    "bow_head.weight",
)


@dataclass
class Original:
    tensors: dict[str, Tensor]
    config: Any = None
    tokenizer: Any = None


def convert(
    source: str,
    destination: str,
    num_heads: int | None = None,
    vocabulary: str = "openai-community/gpt2",
    repo_id: str | None = None,
) -> None:
    """Write the model, tokenizer, generation config and card. On an error, nothing is left at `destination`."""
    with new_folder(destination) as folder:
        try:
            original = _read(source)
            tokenizer = _tokenizer(original, vocabulary)
            model = _model(original, tokenizer, num_heads)
        except ValueError as error:
            raise ValueError(f"{source} cannot be converted: {error}") from error
        model.generation_config = tokenizer.reply_defaults()
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        shape = (model.config.n_layer, model.config.n_head, model.config.n_embd)
        (folder / "README.md").write_text(authors_card(shape, repo_id), encoding="utf-8")


def publish(folder: str, repo_id: str, private: bool) -> str:
    hub = HfApi()
    repository = hub.create_repo(repo_id, private=private or None, exist_ok=True)
    hub.upload_folder(repo_id=repository.repo_id, folder_path=folder, commit_message="Add the model")
    return str(repository)


def _read(source: str) -> Original:
    with Path(source).open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        found = load_file(source) if is_safetensors else read_pickle(source)
        if isinstance(found, dict):
            original = Original({name.removeprefix("module."): tensor for name, tensor in found.items()})
        else:
            model = attribute(found, "module") or found  # Saved from inside DataParallel.
            config, tokenizer = attribute(model, "speak_model", "config"), attribute(model, "tokenizer")
            original = Original(dict(named_tensors(model)), config, tokenizer)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(f"the file is cut short, damaged or of another kind ({str(error)[:200]})") from error
    for name in _NEEDED:
        if not isinstance(tensor := original.tensors.get(name), Tensor) or tensor.ndim != 2:
            raise ValueError(f"it has no table {name}, so it is not the authors' DialoFlow model")
    return original


def _tokenizer(original: Original, vocabulary: str) -> DialoFlowTokenizer:
    encoder, ranks, added = (
        attribute(original.tokenizer, name) for name in ("encoder", "bpe_ranks", "added_tokens_encoder")
    )
    if all(isinstance(part, dict) and part for part in (encoder, ranks, added)):
        base = GPT2Tokenizer(vocab=encoder, merges=[pair for pair in sorted(ranks, key=ranks.get) if len(pair) == 2])
    else:
        base = AutoTokenizer.from_pretrained(vocabulary, trust_remote_code=False)
        added = {token: index for index, token in enumerate(_ADDED_TOKENS, len(base))}
    backend = base.backend_tokenizer
    backend.add_special_tokens([AddedToken(token, normalized=False) for token in sorted(added, key=added.get)])
    for token in _TOKEN_ROLES.values():
        if token not in added or backend.token_to_id(token) != added[token]:
            raise ValueError(f"its tokenizer has no {token} after the vocabulary")
    rows = len(original.tensors["speak_model.wte.weight"])
    if backend.get_vocab_size() != rows:
        raise ValueError(f"it has {rows} token embeddings, and the vocabulary has {backend.get_vocab_size()} tokens")
    return DialoFlowTokenizer.from_backend(backend, len(original.tensors["speak_model.wpe.weight"]), **_TOKEN_ROLES)


def _config(original: Original, tokenizer: DialoFlowTokenizer, num_heads: int | None) -> DialoFlowConfig:
    tensors = original.tensors
    width = tensors["speak_model.wte.weight"].shape[1]
    stored_heads = attribute(original.config, "n_head")
    if num_heads and stored_heads and num_heads != stored_heads:
        raise ValueError(f"it says that it has {stored_heads} heads, not {num_heads}")
    heads = stored_heads or num_heads or _HEADS_BY_WIDTH.get(width)
    if not heads or width % heads:
        raise ValueError(f"its width is {width}; give a number of heads that divides it with --num-heads")

    def layers(prefix: str) -> int:
        return len({name.split(".")[2] for name in tensors if name.startswith(f"{prefix}.h.")})

    activation = attribute(original.config, "activation_function") or "gelu_new"
    return DialoFlowConfig(
        **tokenizer.config_settings(),
        n_embd=width,
        n_head=heads,
        n_layer=layers("speak_model"),
        n_flow_layer=layers("planing_model"),
        n_positions=len(tensors["speak_model.wpe.weight"]),
        n_flow_positions=len(tensors["planing_model.wpe.weight"]),
        layer_norm_epsilon=attribute(original.config, "layer_norm_epsilon") or 1e-5,
        activation_function="gelu_pytorch_tanh" if activation == "gelu_new" else activation,
        tie_word_embeddings=False,
        objective="paper",
    )


def _model(original: Original, tokenizer: DialoFlowTokenizer, num_heads: int | None) -> DialoFlowForConversation:
    config = _config(original, tokenizer, num_heads)
    weights = {}
    for name, tensor in original.tensors.items():
        if not re.search(r"\.attn\.(masked_)?bias$", name):  # Causal masks, not weights.
            prefix = next((old for old in _PREFIXES if name.startswith(old)), "")
            weights[_PREFIXES.get(prefix, "") + name.removeprefix(prefix)] = tensor
    generator = weights["lm_head.weight"]
    weights["influence_head.weight"], weights["lm_head.weight"] = (
        generator[:, : config.n_embd],
        generator[:, config.n_embd :],
    )
    weights["transformer.segment_embedding.weight"] = weights["transformer.wte.weight"][:2].clone()
    for head in ("influence_head", "bow_head"):
        weights.setdefault(f"{head}.bias", torch.zeros(config.vocab_size))
    if "lm_head.bias" in weights:
        weights["influence_head.bias"] = weights.pop("lm_head.bias")

    with torch.device("meta"):
        model = DialoFlowForConversation(config)
    expected = model.state_dict()
    for name, slot in expected.items():
        if not isinstance(weights.get(name), Tensor) or weights[name].shape != slot.shape:
            raise ValueError(f"its tensor for {name} is missing, or not of shape {tuple(slot.shape)}")
        if not weights[name].isfinite().all():
            raise ValueError(f"its tensor for {name} holds NaN or infinity")
    if unknown := sorted(weights.keys() - expected.keys()):
        logger.warning(f"Left out {len(unknown)} tensors that DialoFlow does not use: {', '.join(unknown[:10])}")
    model.load_state_dict({name: weights[name].float().contiguous() for name in expected}, assign=True)
    model.config.flow_checks = {"source": "authors"}
    return model
