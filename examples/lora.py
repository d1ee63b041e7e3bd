"""Fine-tune with LoRA: python examples/lora.py MODEL DIALOGUES OUTPUT"""

import sys

from peft import get_peft_model
from transformers import AutoModel, AutoTokenizer

from dialoflow import DialoFlowTrainer, DialoFlowTrainingArguments, load_dialogues, lora_config

name, source, output = sys.argv[1:]
model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
data = load_dialogues(source).train_test_split(test_size=0.1, seed=0)
trainer = DialoFlowTrainer(
    model=get_peft_model(model, lora_config(model, r=8)),
    args=DialoFlowTrainingArguments(
        f"{output}/adapter", num_train_epochs=1, learning_rate=3e-4, new_layer_rate_factor=1
    ),
    train_dataset=data["train"],
    eval_dataset=data["test"],
    processing_class=tokenizer,
)
trainer.train()
print(trainer.evaluate())
trainer.save_model()

# The commands take a merged model.
trainer.model.merge_and_unload().save_pretrained(f"{output}/merged")
tokenizer.save_pretrained(f"{output}/merged")
