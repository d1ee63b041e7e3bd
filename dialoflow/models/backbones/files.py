"""Find a backbone's files, load them, and tell its weights from any others."""

import hashlib
import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModel, PreTrainedModel

_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors", "*_Dense/model.safetensors"]
_PICKLES = ["pytorch_model*.bin"]


def locate(name: str, revision: str | None = None, needed: Collection[str] = ()) -> tuple[Path, str | None]:
    """The folder of a local or Hub model, and the Hub's commit.

    The Hub is not asked about a commit whose weights and `needed` files are cached.
    """
    if Path(name).is_dir():
        return Path(name), None
    if Path(name).is_absolute() or name.startswith("."):
        raise ValueError(f"The backbone's folder {name} does not exist. Name its new place with --backbone.")
    if needed and re.fullmatch("[0-9a-f]{40}", revision or ""):
        with suppress(OSError):
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=_FILES, local_files_only=True))
            has_weights = any(any(folder.glob(weights)) for weights in ("model*.safetensors", *_PICKLES))
            if has_weights and all((folder / file).exists() for file in needed):
                return folder, revision
    folder = Path(snapshot_download(name, revision=revision, allow_patterns=_FILES))
    if not any(folder.glob("model*.safetensors")):
        snapshot_download(name, revision=folder.name, allow_patterns=_PICKLES)
    return folder, folder.name


def load_stored(folder: Path) -> PreTrainedModel:
    """The model without any head, frozen, in the precision of its files."""
    model, report = AutoModel.from_pretrained(folder, dtype="auto", trust_remote_code=False, output_loading_info=True)
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler")):
        raise ValueError(f"{folder} lacks {len(missing)} of its model's weights, such as {missing[0]}.")
    return model.requires_grad_(False).eval()


def digest_of(model: torch.nn.Module, vocabulary: dict[str, int]) -> str:
    """From the vocabulary and a sample of every tensor. The pooler is not used, and often not stored."""
    digest = hashlib.sha256(json.dumps(sorted(vocabulary, key=vocabulary.__getitem__)).encode())
    for name, weight in model.named_parameters():
        if not name.startswith("pooler"):
            digest.update(weight.detach().flatten()[:: weight.numel() // 1009 + 1].float().numpy().tobytes())
    return digest.hexdigest()[:16]
