"""The settings of a `FlowModel`: those of its head, and all that is needed to find and run its backbone."""

from pathlib import Path

from transformers import PreTrainedConfig

from configuration_dialoflow import FlowConfig


class FlowModelConfig(FlowConfig):
    """
    Args:
        backbone, backbone_revision: A Hub id and its commit, or a folder.
        backbone_digest: Tells the backbone's weights and vocabulary from any others.
        backbone_layers: How many of a causal model's blocks are run.
        backbone_tokens: The most tokens that are read at once: of an utterance, or for a causal model of a dialogue.
        sentence_settings, chat_frames: A sentence encoder's pooling, or else what a chat template writes around turns.
        lora_rank: The rank of the adapters on the backbone's linear layers. With 0 it is frozen.
        state_dropout: The dropout on the backbone's states.
        topic_width: The width of the bag-of-words head, or 0 for none. Training adds it on a causal model.
        fresh_heads: True until the head has taken the statistics of the backbone's states from some data.
    """

    model_type = "dialoflow_flow_model"

    backbone: str = ""
    backbone_revision: str | None = None
    backbone_digest: str = ""
    backbone_layers: int | None = None
    backbone_tokens: int | None = None
    sentence_settings: dict | None = None
    chat_frames: dict | None = None
    lora_rank: int = 0
    state_dropout: float = 0.2
    topic_width: int = 0
    fresh_heads: bool = True

    n_embd: int = 128
    n_head: int = 4
    n_flow_positions: int | None = 32
    resid_pdrop: float | int = 0.0
    attn_pdrop: float | int = 0.0
    # There is no generator, and the bag-of-words head is fitted apart.
    generation_weight: float | None = 0.0
    influence_weight: float | None = 0.0
    grounding_weight: float | None = 0.0
    ranking_weight: float | None = 1.0


def is_flow_model(path: str | Path) -> bool:
    """Whether a folder or Hub id holds a `FlowModel`, and not a whole DialoFlow model or something else."""
    return PreTrainedConfig.get_config_dict(str(path))[0].get("model_type") == FlowModelConfig.model_type
