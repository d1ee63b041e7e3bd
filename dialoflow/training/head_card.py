"""The model card of a trained `FlowModel`."""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import ModelCardData
from tabulate import tabulate
from transformers import TrainingArguments

from dialoflow.models.flow_config import FlowModelConfig

_CARD = """\
---
{metadata}
---

# {name}

A Flow head (after Li et al., ACL 2021) on `{backbone}`. It predicts how each utterance will move a conversation, and
gives the reference-free Flow score of a chatbot's logs. It writes no replies. The backbone's weights are not in this
folder: {source}

## Usage

It needs the `dialoflow` package. A lower Flow score is better.

```sh
dialoflow score {repo_id} logs.jsonl
```

## Data

{data}

## Settings

{settings}

## Results

{results}

## Limits

- It knows only the languages of its backbone and its data, and shares their biases.
- The swap test shows that it tells a fitting reply from a random one. Agreement with people was not measured: check
  it against some ratings of your own, and compare systems over many dialogues.

## Licence

The weights follow the terms of the backbone and the data: check them, and set `license` above, before you publish.
"""


def _table(rows: Mapping[str, object], heading: str) -> str:
    cells = [(name, f"{value:.4g}" if isinstance(value, float) else value) for name, value in rows.items()]
    return tabulate(cells, (heading, "value"), tablefmt="github", disable_numparse=True)


def head_card(
    config: FlowModelConfig, args: TrainingArguments, steps: int, data: str, metrics: Mapping[str, float]
) -> str:
    revision, name = config.backbone_revision, args.hub_model_id or Path(args.output_dir).resolve().name
    metadata = ModelCardData(
        library_name="dialoflow",
        base_model=config.backbone if revision else None,
        base_model_relation="adapter" if revision else None,
        tags=["dialoflow", "dialogue-evaluation", "arxiv:2106.02227"],
    )
    settings = {
        "backbone": f"LoRA of rank {config.lora_rank}" if config.lora_rank else "frozen",
        "width of the head": config.n_embd,
        "steps": steps,
        "dialogues a step": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
        "learning rate": args.learning_rate,
        "seed": args.seed,
    }
    return _CARD.format(
        metadata=metadata.to_yaml(),
        name=name.split("/")[-1],
        repo_id=name if "/" in name else f"org/{name}",
        backbone=config.backbone if revision else Path(config.backbone).name,
        source=f"they are fetched at commit `{revision}`." if revision else "they came from a local folder.",
        data=data,
        settings=_table(settings, "setting"),
        results=_table(metrics, "on the validation data") if metrics else "These weights were not evaluated.",
    )
