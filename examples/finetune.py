"""Fine-tune with the Trainer: python examples/finetune.py MODEL DIALOGUES OUTPUT"""

import sys

from transformers import AutoModel, AutoTokenizer

from dialoflow import DialoFlowTrainer, DialoFlowTrainingArguments, load_dialogues

name, source, output = sys.argv[1:]
data = load_dialogues(source).train_test_split(test_size=0.1, seed=0)
trainer = DialoFlowTrainer(
    model=AutoModel.from_pretrained(name),
    args=DialoFlowTrainingArguments(output, num_train_epochs=1, learning_rate=5e-5),
    train_dataset=data["train"],
    eval_dataset=data["test"],
    processing_class=AutoTokenizer.from_pretrained(name),
)
trainer.train()
print(trainer.evaluate())  # Before saving, so that the checkpoint holds the swap test of these weights.
trainer.save_model()
