"""The reply model that ships with the package: our small weights, merged into a GPT-2 from the Hub."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor
from transformers import GenerationConfig
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME, cached_file

from configuration_dialoflow import DialoFlowConfig
from dialoflow.models.registration import DialoFlowForConversation
from tokenization_dialoflow import DialoFlowTokenizer

DEFAULT_REPLIER = Path(__file__).with_name("default_replier")
# Whole tensors under their own names, the markers' rows, and for each adapted weight `NAME.down @ NAME.up`.
ADDITIONS_FILE = "additions.safetensors"
BASE_FILE = "base.json"


def load_replier(folder: Path = DEFAULT_REPLIER) -> tuple[DialoFlowForConversation, DialoFlowTokenizer]:
    """An ordinary model in fp32, and its tokenizer."""
    base = json.loads((folder / BASE_FILE).read_text(encoding="utf-8"))
    weights_file, tokenizer_file = (
        str(cached_file(base["name"], name, revision=base["revision"]))
        for name in (SAFE_WEIGHTS_NAME, "tokenizer.json")
    )
    source = Path(weights_file).resolve()
    origin = f"{source} {source.stat().st_mtime_ns}".encode() + (folder / ADDITIONS_FILE).read_bytes()
    weights = _kept_on_disk(folder.name, hashlib.sha256(origin).hexdigest(), partial(_merged, source, folder))

    config = DialoFlowConfig.from_json_file(folder / CONFIG_NAME)
    generation = GenerationConfig.from_pretrained(folder)
    model = DialoFlowForConversation.from_pretrained(None, config=config, state_dict=weights, dtype=torch.float32)
    model.generation_config, model.config.name_or_path = generation, base["name"]
    backend = Tokenizer.from_file(tokenizer_file)
    end = str(backend.id_to_token(config.eos_token_id))
    return model, DialoFlowTokenizer.from_backend(backend, config.n_positions, eos_token=end, pad_token=end)


def _merged(base: Path, folder: Path) -> dict[str, Tensor]:
    weights = {
        f"transformer.{name.removeprefix('transformer.')}": tensor.float()
        for name, tensor in load_file(base).items()
        if not name.endswith(".attn.bias")  # GPT-2's file holds its causal masks too.
    }
    stored = load_file(folder / ADDITIONS_FILE)
    additions = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in stored.items()}
    weights["transformer.wte.weight"] = torch.cat([weights["transformer.wte.weight"], additions.pop("markers")])
    for name in [name.removesuffix(".down") for name in additions if name.endswith(".down")]:
        weights[name].addmm_(additions.pop(f"{name}.down"), additions.pop(f"{name}.up"))
    return weights | additions


def _kept_on_disk(name: str, version: str, build: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Weights from a file in Hugging Face's cache: they load at once, and decoding can leave them to that file."""
    try:
        path = cached_assets_path("dialoflow", name) / f"{version}.safetensors"
    except OSError, ValueError:
        return build()
    with suppress(OSError, SafetensorError):
        return load_file(path)
    weights = build()
    with suppress(OSError, SafetensorError), TemporaryDirectory(dir=path.parent) as scratch:  # A disk may be full.
        save_file(weights, written := Path(scratch, path.name))
        for former in set(path.parent.glob("*.safetensors")) - {path}:
            former.unlink(missing_ok=True)
        return load_file(written.replace(path))
    return weights
