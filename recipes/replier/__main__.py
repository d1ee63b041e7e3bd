"""Rebuild the reply model that ships with the package: python -m recipes.replier DATA"""

import argparse
import json
from pathlib import Path

from datasets import Dataset
from huggingface_hub import snapshot_download
from peft import get_peft_model
from peft.helpers import disable_input_dtype_casting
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

BASE, REVISION = "distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa"

parser = argparse.ArgumentParser(prog="python -m recipes.replier", description=__doc__)
parser.add_argument("data_dir", type=Path, help="the folder of public data that the model's card describes")
parser.add_argument("--steps", type=int, default=850)
parser.add_argument("--work-dir", default="runs/replier")
parser.add_argument("--output", type=Path, default=DEFAULT_REPLIER)
args = parser.parse_args()

set_seed(0)
base = snapshot_download(BASE, revision=REVISION, allow_patterns=["*.json", "model.safetensors"])
dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)  # No dialogue is seen twice.
model = DialoFlowForConversation.from_gpt2(
    base, turns_as_lines=False, tie_vocabulary_heads=True, flow_width=512, plan_rate=0.3, **dropout
)
model.bow_head.weight.data.copy_(model.flow.get_parameter("projection.weight").T)  # Back to the table's own space.
adapted = get_peft_model(model, lora_config(model, r=32, lora_alpha=32))
training, validation = map(Dataset.from_list, read_corpus(args.data_dir))
trainer = DialoFlowTrainer(
    adapted,
    DialoFlowTrainingArguments(
        args.work_dir,
        max_steps=args.steps,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=16,
        learning_rate=8e-4,
        new_layer_rate_factor=1.0,
        adam_beta2=0.98,
        swap_rate=0.4,
        sampled_tokens=4096,
        logging_steps=50,
        save_strategy="no",
        disable_tqdm=True,
    ),
    train_dataset=training,
    eval_dataset=validation,
    processing_class=DialoFlowTokenizer.from_gpt2(base),
)
with disable_input_dtype_casting(adapted):  # Autocast would only cast them back.
    trainer.train()
print(json.dumps({"training dialogues": len(training)} | trainer.evaluate(), indent=2))
adapted.save_pretrained(args.work_dir)
pack(adapted, BASE, REVISION, args.output)
