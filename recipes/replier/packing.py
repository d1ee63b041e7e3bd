"""Keep of a model trained with LoRA only what its GPT-2 lacks, as `dialoflow.models.replier` reads it."""

import json
from pathlib import Path

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file

from dialoflow.models.replier import ADDITIONS_FILE, BASE_FILE
from dialoflow.runtime.files import write_whole
from modeling_dialoflow import NEW_LAYERS
from tokenization_dialoflow import MARKERS


@torch.no_grad()
def pack(adapted: PeftModel, base: str, revision: str | None, folder: Path) -> None:
    """This merges the adapters of `adapted`."""
    tensors = {}
    for name, layer in adapted.get_base_model().named_modules():
        if isinstance(layer, LoraLayer):
            tensors[f"{name}.weight.down"] = layer.lora_A["default"].get_parameter("weight").T
            tensors[f"{name}.weight.up"] = layer.lora_B["default"].get_parameter("weight").T * layer.scaling["default"]
    model = adapted.merge_and_unload()  # `unload` would bring back the new layers as they were before training.
    weights = model.state_dict()
    tensors |= {name: tensor for name, tensor in weights.items() if set(name.split(".")) & set(NEW_LAYERS)}
    tensors = {name: tensor.half() for name, tensor in tensors.items()}
    tensors |= {name: tensor for name, tensor in weights.items() if name.startswith("context_norm.")}
    tensors["markers"] = weights["transformer.wte.weight"][-len(MARKERS) :]

    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}, folder / ADDITIONS_FILE)
    write_whole(folder / BASE_FILE, json.dumps({"name": base, "revision": revision}, indent=2) + "\n")
    model.config.use_cache = True  # `Trainer` turns it off.
    model.config.to_json_file(folder / "config.json")
    model.generation_config.save_pretrained(folder)
