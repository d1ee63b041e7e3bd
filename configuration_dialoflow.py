"""The configuration of a DialoFlow model."""

import os
import shutil
from pathlib import Path
from typing import Any

from transformers import GPT2Config

IGNORED = -100  # A label that is no target.
LOSS_NAMES = ("generation", "flow", "influence", "grounding", "ranking")

# Loss weights, in the order of LOSS_NAMES.
OBJECTIVES = {
    "contrastive": (1.0, 0.2, 0.05, 0.15, 0.25),
    "paper": (1.0, 1.0, 1.0, 0.0, 0.0),
    "flat": (1.0, 0.0, 0.0, 0.0, 0.0),
}

_CORE = ("configuration", "flow", "generation", "modeling", "tokenization")
_FORMER_CORE = ("cache", "layers", "loops", "losses", "outputs", "packing", "products")  # In older checkpoints.
_AUTO_MAP = {
    "AutoConfig": "configuration_dialoflow.DialoFlowConfig",
    "AutoModel": "modeling_dialoflow.DialoFlowForConversation",
    "AutoModelForCausalLM": "modeling_dialoflow.DialoFlowForConversation",
}


class FlowConfig(GPT2Config):
    """The settings of a `FlowHead`. `n_embd`, `n_head`, `n_inner` and the dropouts shape its blocks, as in GPT-2.

    Args:
        state_size: The width of the backbone's states, if they are to be projected to another `n_embd`.
        n_flow_layer, n_flow_positions: The Flow module's blocks, and the most utterances that it reads.
        objective: `"contrastive"`, `"paper"`, or `"flat"` (generation alone, without the predicted influence).
        generation_weight, flow_weight, influence_weight, grounding_weight, ranking_weight:
            Each replaces the objective's weight of that loss.
        ranking_threshold: The similarity that the ranking loss puts real utterances above, and swapped ones below.
        ranking_temperature: The gap in similarity that the ranking loss counts as one logit.
        standardize_contexts: Standardise each dimension of the contexts by running statistics, and fix their length.
        flow_checks: The swap test and effective rank of these weights. Training clears it; evaluation sets it.
    """

    model_type = "dialoflow_head"

    activation_function: str = "gelu_pytorch_tanh"
    state_size: int | None = None
    n_flow_layer: int = 1
    n_flow_positions: int | None = None
    objective: str = "contrastive"
    generation_weight: float | None = None
    flow_weight: float | None = None
    influence_weight: float | None = None
    grounding_weight: float | None = None
    ranking_weight: float | None = None
    ranking_threshold: float = 0.2
    ranking_temperature: float = 0.05
    standardize_contexts: bool | None = None
    flow_checks: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        # An utterance takes at least four tokens, so this many never bind before GPT-2's window does.
        self._fill(n_flow_positions=self.n_positions // 4 + 1, standardize_contexts=self.objective == "contrastive")
        if min(self.loss_weights.values()) < 0:
            raise ValueError(f"Loss weights cannot be negative: {self.loss_weights}.")
        if not self.ranking_temperature > 0:
            raise ValueError(f"ranking_temperature must be positive, not {self.ranking_temperature}.")
        super().__post_init__(**kwargs)

    def _fill(self, **defaults: float) -> None:
        for name, value in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, value)

    @property
    def loss_weights(self) -> dict[str, float]:
        """The weight of each loss in the total."""
        if self.objective not in OBJECTIVES:
            raise ValueError(f"Unknown objective {self.objective!r}. Choose from {', '.join(OBJECTIVES)}.")
        chosen = (getattr(self, f"{name}_weight") for name in LOSS_NAMES)
        return {
            name: preset if weight is None else weight
            for name, weight, preset in zip(LOSS_NAMES, chosen, OBJECTIVES[self.objective], strict=True)
        }


class DialoFlowConfig(FlowConfig):
    """A `GPT2Config` with the settings of `FlowConfig`, the markers and the vocabulary heads.

    Args:
        context_token_id, speaker1_token_id, speaker2_token_id: The markers; the vocabulary's last three by default.
        reserved_token_ids: Other control tokens, which a reply may not hold either.
        generator_input_scale, bow_input_scale: The factor on an influence before that head reads it.
        tie_vocabulary_heads: Build those two heads on the token table, instead of giving each a table of its own.
        flow_width: Project the contexts to this width, which the Flow module and those heads then have.
        plan_rate: The share of utterances on which the generator trains with the real influence in place of I'.
        fresh_heads: True until the Flow module and those heads have been trained.
    """

    model_type = "dialoflow"
    keys_to_ignore_at_inference = ["cache", "contexts", "predicted_contexts", "context_mask", "swap_margins"]
    keys_to_ignore_at_inference += [f"{name}_loss" for name in LOSS_NAMES]

    vocab_size: int = 50260
    context_token_id: int | None = None
    speaker1_token_id: int | None = None
    speaker2_token_id: int | None = None
    reserved_token_ids: list[int] | None = None
    generator_input_scale: float | None = None
    bow_input_scale: float | None = None
    tie_vocabulary_heads: bool = False
    flow_width: int | None = None
    plan_rate: float = 0.0
    fresh_heads: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        size, contrastive = self.vocab_size, self.objective == "contrastive"
        self._fill(context_token_id=size - 3, speaker1_token_id=size - 2, speaker2_token_id=size - 1)
        self._fill(bow_input_scale=0.3 if contrastive else 1.0)
        self._fill(generator_input_scale=(0.3 if self.plan_rate else 0.03) if contrastive else 1.0)
        if not 0 <= self.plan_rate <= 1:
            raise ValueError(f"plan_rate must be between 0 and 1, not {self.plan_rate}.")
        super().__post_init__(**kwargs)

    @property
    def influence_width(self) -> int:
        return self.flow_width or self.n_embd

    def of_flow_head(self) -> FlowConfig:
        """The Flow head's settings. A narrow head keeps the width of the backbone's attention heads."""
        if self.influence_width == self.n_embd:
            return self
        heads, rest = divmod(self.influence_width, head_width := self.n_embd // self.n_head)
        if rest or heads < 1:
            raise ValueError(f"flow_width must be a positive multiple of {head_width}, not {self.flow_width}.")
        shape = {"state_size": self.n_embd, "n_embd": self.flow_width, "n_head": heads, "n_inner": None}
        return FlowConfig(**self.to_dict() | shape, attn_implementation=self._attn_implementation)

    @property
    def control_token_ids(self) -> list[int]:
        """The tokens that never stand in a reply."""
        markers = (self.context_token_id, self.speaker1_token_id, self.speaker2_token_id)
        return [token for token in markers if token is not None] + (self.reserved_token_ids or [])

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        found = config_dict.get("model_type", cls.model_type)
        if found != cls.model_type:
            raise ValueError(
                f"This is a {found!r} checkpoint: it has no Flow module, heads or markers. Start from a GPT-2 with "
                "DialoFlowForConversation.from_gpt2(...) and DialoFlowTokenizer.from_gpt2(...), then train it."
            )
        return super().from_dict(config_dict, **kwargs)

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> None:
        """Save the configuration with the code that `trust_remote_code=True` loads."""
        self.auto_map = dict(_AUTO_MAP)
        # `transformers serve` looks a named architecture up in transformers; without one it takes the Auto class.
        self.architectures = None
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FORMER_CORE:
            (folder / f"{name}_dialoflow.py").unlink(missing_ok=True)
        for source in (Path(__file__).with_name(f"{name}_dialoflow.py") for name in _CORE):
            if source.exists() and source.parent.resolve() != folder.resolve():
                shutil.copyfile(source, folder / source.name)
        super().save_pretrained(save_directory, push_to_hub=push_to_hub, **kwargs)
