"""Rebuild the reply model that ships with the package: python -m recipes.replier DATA"""

import argparse
import json
from pathlib import Path

from datasets import Dataset
from huggingface_hub import snapshot_download
from peft import get_peft_model
from transformers import set_seed

from dialoflow import (
    DialoFlowForConversation,
    DialoFlowTokenizer,
    DialoFlowTrainer,
    DialoFlowTrainingArguments,
    lora_config,
)
from dialoflow.models.replier import DEFAULT_REPLIER
from recipes.replier.corpus import read_corpus
from recipes.replier.packing import pack

BASE, REVISION = "openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"

parser = argparse.ArgumentParser(prog="python -m recipes.replier", description=__doc__)
parser.add_argument("data_dir", type=Path, help="the folder of public data that the model's card describes")
parser.add_argument("--base-folder", help=f"a copy of {BASE}, in place of the Hub's")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--plan-rate", type=float, default=0.3)
parser.add_argument("--work-dir", default="runs/replier")
parser.add_argument("--output", type=Path, default=DEFAULT_REPLIER)
args = parser.parse_args()

set_seed(0)
base = args.base_folder or snapshot_download(BASE, revision=REVISION, allow_patterns=["*.json", "model.safetensors"])
dropout = {"resid_pdrop": 0.05, "embd_pdrop": 0.05, "attn_pdrop": 0.0}
heads = {"tie_vocabulary_heads": True, "flow_width": 384, "plan_rate": args.plan_rate}
model = DialoFlowForConversation.from_gpt2(base, **heads, **dropout)
model.bow_head.weight.data.copy_(model.flow.get_parameter("projection.weight").T)  # Back to the table's own space.
adapted = get_peft_model(model, lora_config(model, r=32, lora_alpha=32))
training, validation = map(Dataset.from_list, read_corpus(args.data_dir))
trainer = DialoFlowTrainer(
    adapted,
    DialoFlowTrainingArguments(
        args.work_dir,
        max_steps=args.steps,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=32,
        learning_rate=1e-3,
        new_layer_rate_factor=1.5,
        adam_beta2=0.98,
        swap_rate=0.4,
        logging_steps=100,
        save_strategy="no",
        disable_tqdm=True,
    ),
    train_dataset=training,
    eval_dataset=validation,
    processing_class=DialoFlowTokenizer.from_gpt2(base),
)
trainer.train()
print(json.dumps({"training dialogues": len(training)} | trainer.evaluate(), indent=2))
pack(adapted, BASE, REVISION, args.output)
