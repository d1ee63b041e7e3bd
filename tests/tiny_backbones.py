"""Random backbones of the kinds that `FlowModel` takes, small enough to build in a moment."""

import json

import torch
import transformers
from support import DIALOGUES
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from dialoflow.models.flow_model import FlowModel

TEMPLATE = (
    "<start>system\nBe brief.<end>\n{% for message in messages %}"
    "{% if (message.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Alternate.') }}{% endif %}"
    "<start>{{ message.role }}\n{{ message.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>{{ 'user' if messages | length % 2 == 0 else 'assistant' }}\n{% endif %}"
)
_SHAPE = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "initializer_range": 0.3}


def save_backbone(folder, kind, seed=0, pooling="mean_tokens"):
    """`kind` is `bert`, a sentence encoder; `llama`; or `bloom`, whose attention cannot share a history."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special, alphabet = ["<pad>", "<start>", "<end>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([text for dialogue in DIALOGUES for text in dialogue] + ["user assistant"] * 9, trainer)
    backend.add_tokens(["<think>"])
    settings = _SHAPE | {"vocab_size": backend.get_vocab_size(), "pad_token_id": 0}
    if kind != "bloom":
        settings |= {"intermediate_size": 32, "max_position_embeddings": 160}
    if kind == "bert":
        marks = [("<start>", 1), ("<end>", 2)]
        backend.post_processor = processors.TemplateProcessing(single="<start> $A <end>", special_tokens=marks)
    template = None if kind == "bert" else TEMPLATE
    transformers.TokenizersBackend(tokenizer_object=backend, chat_template=template).save_pretrained(folder)
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings)).save_pretrained(folder)
    if kind == "bert":
        modules = [{"path": "", "type": "models.Transformer"}, {"path": "1_Pooling", "type": "models.Pooling"}]
        files = {"modules.json": modules, "1_Pooling/config.json": {f"pooling_mode_{pooling}": True}}
        for name, content in (files | {"sentence_bert_config.json": {"max_seq_length": 24}}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content), encoding="utf-8")
    return folder


def build_flow_model(folder, **settings):
    """A head in which no weight is zero, and which counts as validated."""
    torch.manual_seed(1)
    checks = {"swap_rate": 0.8, "swap_rate_low": 0.7, "swap_pairs": 100}
    model = FlowModel.from_backbone(folder, dtype="float32", **{"n_embd": 16, "flow_checks": checks} | settings)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model
