"""A new DialoFlow model from a GPT-2."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoConfig, GPT2LMHeadModel
from transformers import initialization as init

from configuration_dialoflow import DialoFlowConfig
from modeling_dialoflow import DialoFlowForConversation, TiedHead
from tokenization_dialoflow import DialoFlowTokenizer

_GPT2_SETTINGS = (
    *("n_positions", "n_embd", "n_layer", "n_head", "n_inner", "layer_norm_epsilon", "initializer_range"),
    *("resid_pdrop", "embd_pdrop", "attn_pdrop", "tie_word_embeddings"),
    *("scale_attn_weights", "scale_attn_by_inverse_layer_idx", "reorder_and_upcast_attn"),
)
_UNLIKELY_LOGIT = -8.0  # For the tokens that start with the row of `<eos>`, and would take its probability.


class StartsFromGPT2(DialoFlowForConversation):
    @classmethod
    def from_gpt2(cls, name_or_path: str, *, turns_as_lines: bool = False, **config: Any) -> Self:
        """Start from any model of GPT-2's architecture, in fp32, with its predictions unchanged.

        The vocabulary heads are tied, unless `config` says otherwise or asks for the paper's objective.

        Args:
            turns_as_lines: Have `<eos>` and the markers start as line breaks, which changes their predictions.
        """
        found = AutoConfig.from_pretrained(name_or_path, trust_remote_code=False).model_type
        if found != "gpt2":
            raise ValueError(f"{name_or_path} is a {found!r} model, not one of GPT-2's architecture.")
        unknown = [name for name in config if not hasattr(DialoFlowConfig, name) and name != "attn_implementation"]
        if unknown:
            raise TypeError(f"DialoFlowConfig has no setting {unknown[0]!r}.")
        source = GPT2LMHeadModel.from_pretrained(name_or_path, dtype=torch.float32)
        tokenizer = DialoFlowTokenizer.from_gpt2(name_or_path)
        settings = {name: getattr(source.config, name) for name in _GPT2_SETTINGS}
        if source.config.activation_function != "gelu_new":  # Else ours is the same function in one kernel.
            settings["activation_function"] = source.config.activation_function
        settings |= tokenizer.config_settings(source.config.vocab_size) | {"fresh_heads": True}
        settings["tie_vocabulary_heads"] = config.get("objective") != "paper"
        with init.no_init_weights():
            model = cls(DialoFlowConfig(**settings | config))
        model._take_weights(source)
        if turns_as_lines:
            model._start_turns_as_lines(tokenizer)
        if "tie_vocabulary_heads" not in config:
            model.register_load_state_dict_pre_hook(_untie_for_full_heads)
        model.generation_config = tokenizer.reply_defaults()
        # Not `model.name_or_path`, which PEFT would take for a DialoFlow checkpoint when it saves an adapter.
        model.config.name_or_path = str(name_or_path)
        return model.eval()

    @torch.no_grad()
    def _take_weights(self, source: GPT2LMHeadModel) -> None:
        def grown(table: Tensor) -> Tensor:
            # An adapter does not hold the markers' rows, so they must come out the same every time.
            shape, generator = (self.config.vocab_size - len(table), table.shape[1]), torch.Generator().manual_seed(0)
            return torch.cat([table, table.mean(0) + 0.02 * torch.randn(shape, generator=generator)])

        self.flow.apply(self.flow._init_weights)
        self._init_weights(self.influence_head)
        # One tensor left in the mapped file would keep all its pages in memory, the old table's too.
        weights = {
            name: grown(tensor) if name == "wte.weight" else tensor.clone()
            for name, tensor in source.transformer.state_dict().items()
        }
        weights["segment_embedding.weight"] = torch.zeros(2, self.config.n_embd)
        self.transformer.load_state_dict(weights, assign=True)
        table = weights["wte.weight"] if self.config.tie_word_embeddings else grown(source.lm_head.weight)
        self.lm_head.weight = nn.Parameter(table)
        if self.config.tie_vocabulary_heads:
            self._init_weights(self.bow_head)
        else:
            self.bow_head.weight.copy_((table - table.mean(0))[:, : self.config.influence_width])
            self.bow_head.bias.zero_()
        self.tie_weights()

    @torch.no_grad()
    def _start_turns_as_lines(self, tokenizer: DialoFlowTokenizer) -> None:
        """GPT-2 has learned that nothing before `<eos>` matters, and would spend a short run on unlearning that."""
        ids = tokenizer.encode("\n", add_special_tokens=False)
        if len(ids) != 1 or tokenizer.decode(ids) != "\n":
            raise ValueError("turns_as_lines needs a vocabulary with a token for the line break, and this has none.")
        config, [line_break] = self.config, ids
        markers = [config.context_token_id, config.speaker1_token_id, config.speaker2_token_id]
        for table in {self.transformer.wte.weight, self.lm_head.weight}:
            differences = table[markers] - table[markers].mean(0)  # These keep the markers apart.
            table[markers] = table[line_break] + differences
            table[config.eos_token_id] = table[line_break]
        self.influence_head.bias[[line_break, *markers]] = _UNLIKELY_LOGIT

    @torch.no_grad()
    def set_word_prior(self, counts: Tensor) -> None:
        """Start the bag-of-words head at these frequencies. A bias that has been trained or set stays as it is."""
        if not self.bow_head.bias.any():
            self.bow_head.bias.copy_((counts / counts.sum()).log())


@torch.no_grad()
def _untie_for_full_heads(model: StartsFromGPT2, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Where nobody chose, a run or an adapter that was saved with full heads gets them back."""
    saved = (weight for name, weight in weights.items() if name.startswith(f"{prefix}bow_head.") and weight.ndim == 2)
    if not any(len(weight) == model.config.vocab_size != model.config.n_embd for weight in saved):
        return
    head: Any
    for head in model.modules():
        if isinstance(head, TiedHead):
            head.weight.data = model.lm_head.weight @ head.weight
            vars(head).update(out_features=len(head.weight), in_features=head.weight.shape[1])
            head.__class__ = nn.Linear  # type: ignore[assignment]
    model.config.tie_vocabulary_heads = False
