"""Write a whole-object pickle under the authors' class names. It also runs on Python 3.8 with torch 1.7."""

import argparse
import sys
import types

import torch


class DPKSModel(torch.nn.Module):
    __module__ = "model"


def save_pickle(tensors, path, heads, tokenizer=None, extra=None, backbone=None, zipped=True):
    model = DPKSModel()
    if backbone is not None:
        model.speak_model = backbone
    for name, tensor in tensors.items():
        *parents, leaf = name.split(".")
        module = model
        for parent in parents:
            if not hasattr(module, parent):
                module.add_module(parent, torch.nn.Module())
            module = getattr(module, parent)
        setattr(module, leaf, torch.nn.Parameter(tensor))
    getattr(model.planing_model.h, "0").attn.register_buffer("masked_bias", torch.tensor(-1e4))
    if backbone is None:
        model.speak_model.config = argparse.Namespace(n_head=heads)
    model.speak_model_config = argparse.Namespace(n_head=99)  # Stale, as in the real files.
    model.tokenizer, model.args = tokenizer, argparse.Namespace(extra=extra)
    sys.modules["model"] = types.SimpleNamespace(DPKSModel=DPKSModel)
    try:
        torch.save(model, str(path), _use_new_zipfile_serialization=zipped)
    finally:
        del sys.modules["model"]
