"""A quiet trainer on a few made-up dialogues."""

from support import as_rows, random_dialogues

from dialoflow import DialoFlowTrainer, DialoFlowTrainingArguments

ROWS = as_rows(random_dialogues(21))


def quiet_arguments(folder, kind=DialoFlowTrainingArguments, **settings):
    defaults = {"use_cpu": True, "bf16": False, "disable_tqdm": True, "save_strategy": "no", "warmup_steps": 0}
    return kind(str(folder), **defaults | settings)


def make_trainer(model, tokenizer, folder, data=ROWS, **settings):
    args = quiet_arguments(folder, **settings)
    return DialoFlowTrainer(model=model, args=args, train_dataset=data, eval_dataset=ROWS, processing_class=tokenizer)


def figures(metrics):
    """The metrics that do not depend on the clock."""
    return {name: value for name, value in metrics.items() if not name.endswith(("runtime", "per_second"))}
