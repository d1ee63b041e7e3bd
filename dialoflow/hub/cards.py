"""Model cards: one template for trained, converted and published models."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from huggingface_hub import ModelCardData

LEAST_TRANSFORMERS = "5.27.1"  # That of setup.py, and the oldest that the code in a checkpoint is tested with.
# Layers, heads and width of the paper's sizes.
SIZES = {"base": (12, 12, 768), "medium": (24, 16, 1024), "large": (36, 20, 1280)}
_GPT2_NAMES = {"base": "gpt2", "medium": "gpt2-medium", "large": "gpt2-large"}
_AUTHORS_DATA = "Reddit comment threads, prepared as for DialoGPT, according to the paper."
_AUTHORS_LICENCE = (
    "The code in this folder is under the MIT licence. The weights are the authors': their repository, "
    "ictnlp/DialoFlow, is under the MIT licence, and the Reddit comments belong to those who wrote them."
)


def _table(rows: Mapping[str, Any], *header: str) -> str:
    cells = {name: f"{value:.4g}" if isinstance(value, float) else value for name, value in rows.items()}
    return "\n".join(
        [f"| {' | '.join(header)} |", "|---|---|", *(f"| {name} | {cell} |" for name, cell in cells.items())]
    )


def _render(repo_id: str, base_model: str | None, licence_id: str | None, **sections: str) -> str:
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-generation",
        license=licence_id,
        base_model=base_model,
        language=sections.pop("language", None),
        tags=["dialoflow", "conversational", "dialogue-evaluation", "arxiv:2106.02227"],
    )
    template = Template(files("dialoflow.hub").joinpath("card_template.md").read_text(encoding="utf-8"))
    names = {"repo_id": repo_id, "name": repo_id.split("/")[-1], "transformers": LEAST_TRANSFORMERS}
    return template.substitute(sections | names, metadata=metadata.to_yaml())


def authors_card(shape: tuple[int, int, int], repo_id: str | None = None) -> str:
    """The card of a converted checkpoint with these layers, heads and width."""
    size = next((name for name, known in SIZES.items() if known == shape), None)
    settings: dict[str, Any] = dict(zip(("layers", "heads", "width"), shape, strict=True))
    if size:
        rate, epochs = (1e-4, 2) if size == "large" else (2e-4, 4)
        paper = {"learning rate": rate, "epochs": epochs, "batch": 1024, "warm-up steps": 12000}
        settings |= {f"{name} (the paper's)": value for name, value in paper.items()}
    results = "No figure was measured on these weights for this card."
    if size == "large":
        results += (
            " The paper's figure: the Flow score of this size agrees with people's ratings of the 11 DSTC9 bots at "
            "Pearson 0.91 and Spearman 0.90. Over single dialogues, the authors' stored scores give 0.15 and 0.14."
        )
    return _render(
        repo_id or f"org/dialoflow-{size or 'converted'}",
        f"openai-community/{_GPT2_NAMES[size]}" if size else None,
        "mit",
        language="en",
        summary="These are the authors' weights, converted with `dialoflow convert`.",
        data=_AUTHORS_DATA,
        settings=_table(settings, "setting", "value"),
        results=results,
        language_limit="It knows English only.",
        bias_limit="It learned from Reddit, and repeats Reddit's biases, insults and falsehoods.",
        licence=_AUTHORS_LICENCE,
    )


def replier_card(repo_id: str | None) -> str:
    """The card of the shipped reply model, as it stands beside its weights, for a copy in that repository."""
    text = files("dialoflow.models").joinpath("default_replier/README.md").read_text(encoding="utf-8")
    return text.replace('"org/dialoflow-chat"', f'"{repo_id}"') if repo_id else text


def trained_card(config: Any, args: Any, steps: int, data: str, metrics: Mapping[str, float]) -> str:
    """The card of a training run, from its settings and last evaluation."""
    start = config.name_or_path
    is_hub_name = bool(start) and not Path(start).exists()
    settings = {
        "started from": (start if is_hub_name else Path(start).name) or "random weights",
        "objective": config.objective,
        "loss weights": ", ".join(f"{name} {weight:g}" for name, weight in config.loss_weights.items()),
        "steps": steps,
        "dialogues a step": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
        "learning rate": args.learning_rate,
        "warm-up": args.warmup_steps,
        "weight decay": args.weight_decay,
        "dropout": config.resid_pdrop,
        "precision": "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
        "seed": args.seed,
    }
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    return _render(
        name if "/" in name else f"org/{name}",
        start if is_hub_name and "/" in start else None,
        None,
        summary="It was trained with the `dialoflow` package.",
        data=data,
        settings=_table(settings, "setting", "value"),
        results=_table(metrics, "on the validation data", "value") if metrics else "These weights were not evaluated.",
        language_limit="It knows only the language of its data; GPT-2 itself learned English.",
        bias_limit="It repeats the biases of its data and of GPT-2, which learned from pages linked on Reddit.",
        licence="The code in this folder is under the MIT licence. The weights follow the terms of the starting model "
        "and the data: check them, and set `license` above, before you publish. DailyDialog forbids commercial use.",
    )
