"""Training settings."""

import os
from dataclasses import dataclass, field

import torch
from transformers import TrainingArguments

from dialoflow.runtime.hardware import best_device, has_fast_bf16, warn_of_emulated_bf16
from dialoflow.training.credentials import unsaved_credentials
from dialoflow.training.swaps import SWAP_RATE

SAMPLED_TOKENS = 8192
OPTIONAL_SWITCH = {"nargs": "?", "const": True}  # Else a flag whose default is None cannot stand without a value.


@dataclass
class DialoFlowTrainingArguments(TrainingArguments):
    """`TrainingArguments` that take the device and bf16 from the hardware, and rank checkpoints by generation loss."""

    learning_rate: float = field(default=1e-4, metadata={"help": "The backbone's peak learning rate."})
    warmup_steps: float = field(default=0.05, metadata={"help": "Warm-up steps; under 1, a share of all steps."})
    weight_decay: float = field(default=0.01, metadata={"help": "AdamW's weight decay."})
    logging_steps: float = field(default=50, metadata={"help": "Steps between log lines."})
    metric_for_best_model: str | None = field(default="generation_loss", metadata={"help": "Ranks checkpoints."})
    bf16: bool | None = field(
        default=None, metadata=OPTIONAL_SWITCH | {"help": "Default: on where the hardware has it."}
    )
    max_length: int | None = field(default=None, metadata={"help": "Split longer dialogues. Default: the window."})
    swap_rate: float = field(default=SWAP_RATE, metadata={"help": "The share of replies that get a ranking negative."})
    new_layer_rate_factor: float = field(
        default=3.0, metadata={"help": "The learning rate of the Flow module and heads over the backbone's."}
    )
    sampled_tokens: int | None = field(
        default=None,
        metadata={
            "help": "Train on a softmax over a step's own tokens and this many others; 0 is exact. "
            f"Default: {SAMPLED_TOKENS} on a CPU, and 0 on a GPU or for the paper's objective."
        },
    )

    def __post_init__(self) -> None:
        device = torch.device("cpu") if self.use_cpu else best_device()
        # Without `use_cpu`, CPU ranks do not connect and bf16 is refused.
        self.use_cpu: bool = device.type == "cpu"
        refuse_deepspeed(self)
        if self.bf16 is None:
            launcher = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")  # Also "no" where nobody chose.
            self.fp16: bool = self.fp16 or launcher == "fp16"
            self.bf16 = not self.fp16 and (launcher == "bf16" or has_fast_bf16(device))
        elif self.bf16:
            warn_of_emulated_bf16(device)
        if not 0 <= self.swap_rate <= 1:
            raise ValueError(f"swap_rate must be between 0 and 1, not {self.swap_rate}.")
        if (self.sampled_tokens or 0) < 0:
            raise ValueError(f"sampled_tokens cannot be negative: {self.sampled_tokens}.")
        super().__post_init__()
        if not self.bf16 and not self.fp16:
            self.mixed_precision = "no"  # Else the launcher's setting would outrank `bf16=False`.

    def __getstate__(self) -> dict[str, object]:
        """Any `Trainer` pickles its arguments beside the weights, and pushes the file."""
        return vars(self) | unsaved_credentials(self)


def refuse_deepspeed(args: TrainingArguments) -> None:
    if args.deepspeed or os.environ.get("ACCELERATE_USE_DEEPSPEED", "false").lower() == "true":
        raise ValueError(
            "DeepSpeed is not supported: it rounds the token head to 16 bits before it is centred, and updates the "
            "weights before the gradients are checked. Shard with FSDP instead: recipes/accelerate/fsdp.yaml."
        )


def data_seed(args: TrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed
