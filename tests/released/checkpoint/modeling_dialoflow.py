"""DialoFlow (Li et al., ACL 2021): GPT-2 with a Flow module over the contexts between utterances."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, Cache, DynamicCache, GPT2LMHeadModel, GPT2PreTrainedModel
from transformers import initialization as init
from transformers.cache_utils import DynamicLayer
from transformers.modeling_utils import slice_logits_to_keep
from transformers.utils import can_return_tuple

try:
    from .cache_dialoflow import SharedPromptCache  # type: ignore
    from .configuration_dialoflow import LOSS_NAMES, DialoFlowConfig  # type: ignore
    from .generation_dialoflow import DialoFlowGenerationMixin, Reply  # type: ignore
    from .layers_dialoflow import ContextNorm, DialoFlowBackbone, FlowModule  # type: ignore
    from .loops_dialoflow import LeanLoopsMixin  # type: ignore
    from .losses_dialoflow import Targets, bag_of_words_loss, generator_loss, similarity  # type: ignore
    from .outputs_dialoflow import DialoFlowOutput, Flow  # type: ignore
    from .packing_dialoflow import PackedAttention, PackedDialogues, PackedSwaps, speaker_segments  # type: ignore
    from .products_dialoflow import TokenHead, free_repacked_weights  # type: ignore
    from .tokenization_dialoflow import DialoFlowTokenizer  # type: ignore
except ImportError:
    from cache_dialoflow import SharedPromptCache
    from configuration_dialoflow import LOSS_NAMES, DialoFlowConfig
    from generation_dialoflow import DialoFlowGenerationMixin, Reply
    from layers_dialoflow import ContextNorm, DialoFlowBackbone, FlowModule
    from loops_dialoflow import LeanLoopsMixin
    from losses_dialoflow import Targets, bag_of_words_loss, generator_loss, similarity
    from outputs_dialoflow import DialoFlowOutput, Flow
    from packing_dialoflow import PackedAttention, PackedDialogues, PackedSwaps, speaker_segments
    from products_dialoflow import TokenHead, free_repacked_weights
    from tokenization_dialoflow import DialoFlowTokenizer


NEW_LAYERS = ("flow", "influence_head", "bow_head", "segment_embedding")  # Those that GPT-2 does not have.


class DialoFlowForConversation(GPT2PreTrainedModel, DialoFlowGenerationMixin, LeanLoopsMixin):
    """The backbone, the Flow module, the generator and the bag-of-words head.

    The generator's W1 [I'; h] + b1 is kept as `lm_head(h) + influence_head(I')`: the second term is the same through
    an utterance, and is computed once for it.
    """

    config: DialoFlowConfig
    accepts_loss_kwargs = False
    _tied_weights_keys = {"lm_head.weight": "transformer.wte.weight"}
    _no_split_modules = ["DialoFlowBlock", "FlowModule"]
    _keep_in_fp32_modules_strict = ["context_norm"]
    _supports_attention_backend = False
    _can_compile_fullgraph = False

    def __init__(self, config: DialoFlowConfig) -> None:
        if config.model_type != DialoFlowConfig.model_type:
            raise ValueError(f"A {config.model_type!r} config has no Flow module. Use `from_gpt2`.")
        super().__init__(config)
        self.transformer = DialoFlowBackbone(config)
        self.context_norm = ContextNorm(config.n_embd) if config.standardize_contexts else None
        self.flow = FlowModule(config)
        self.lm_head = TokenHead(config.n_embd, config.vocab_size, bias=False)
        self.influence_head = nn.Linear(config.n_embd, config.vocab_size)
        self.bow_head = nn.Linear(config.n_embd, config.vocab_size)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if module is self.influence_head:
            init.zeros_(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, ContextNorm):
            init.zeros_(module.mean)
            init.ones_(module.variance)
            init.zeros_(module.updates)
        else:
            super()._init_weights(module)

    def train(self, mode: bool = True) -> "DialoFlowForConversation":
        if mode:
            free_repacked_weights(self)
        return super().train(mode)

    @classmethod
    def from_gpt2(cls, name_or_path: str, **config: Any) -> "DialoFlowForConversation":
        """Start from any model of GPT-2's architecture, in fp32, with its predictions unchanged."""
        found = AutoConfig.from_pretrained(name_or_path, trust_remote_code=False).model_type
        if found != "gpt2":
            raise ValueError(f"{name_or_path} is a {found!r} model, not one of GPT-2's architecture.")
        source = GPT2LMHeadModel.from_pretrained(name_or_path, dtype=torch.float32)
        tokenizer = DialoFlowTokenizer.from_gpt2(name_or_path)
        settings = {name: getattr(source.config, name) for name in _GPT2_SETTINGS}
        if source.config.activation_function != "gelu_new":  # Else ours is the same function in one kernel.
            settings["activation_function"] = source.config.activation_function
        settings |= tokenizer.config_settings(source.config.vocab_size) | {"fresh_heads": True}
        unknown = [name for name in config if not hasattr(DialoFlowConfig, name) and name != "attn_implementation"]
        if unknown:
            raise TypeError(f"DialoFlowConfig has no setting {unknown[0]!r}.")
        full_config = DialoFlowConfig(**settings | config)

        def grown(table: Tensor) -> Tensor:
            added = table.mean(0) + 0.02 * torch.randn(full_config.vocab_size - len(table), table.shape[1])
            return torch.cat([table, added])

        with init.no_init_weights():
            model = cls(full_config)
        for module in (model.flow, model.influence_head):
            module.apply(model._init_weights)
        with torch.no_grad():
            weights = source.transformer.state_dict()
            weights["wte.weight"] = grown(weights["wte.weight"])
            weights["segment_embedding.weight"] = torch.zeros(2, full_config.n_embd)
            model.transformer.load_state_dict(weights, assign=True)
            table = weights["wte.weight"] if full_config.tie_word_embeddings else grown(source.lm_head.weight)
            model.lm_head.weight = nn.Parameter(table)
            model.bow_head.weight.copy_(table - table.mean(0))
            model.bow_head.bias.zero_()
            if full_config.standardize_contexts:  # The best guess at a unit vector is shorter than one.
                model.flow.ln_f.weight.fill_(0.7)
        model.tie_weights()
        model.generation_config = tokenizer.reply_defaults()
        model.name_or_path = model.config.name_or_path = str(name_or_path)
        return model.eval()

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        if new_num_tokens is not None and new_num_tokens <= max(self.config.control_token_ids):
            raise ValueError(f"A vocabulary of {new_num_tokens} tokens would lose the markers.")
        table = super().resize_token_embeddings(new_num_tokens, pad_to_multiple_of, mean_resizing)
        for head in (self.influence_head, self.bow_head):
            for name, old in list(head.named_parameters()):
                added = old.mean(0).expand(max(table.num_embeddings - len(old), 0), *old.shape[1:])
                resized = torch.cat([old, added])[: table.num_embeddings].detach().clone()
                setattr(head, name, nn.Parameter(resized, requires_grad=old.requires_grad))
            head.out_features = table.num_embeddings
        return table

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        swap_ids: Tensor | None = None,
        swap_turns: Tensor | None = None,
        loss_counts: Tensor | None = None,
        reply: Reply | None = None,
        **kwargs: Any,
    ) -> DialoFlowOutput:
        """
        Args:
            labels: `input_ids`, with -100 where nothing is to be learned. They are shifted here.
            position_ids: Needed only for dialogues packed into one row; each starts at a 0.
            cache: A `DynamicCache` of the tokens before `input_ids`. `use_cache=True` starts one.
            swap_ids, swap_turns: (batch, length), from `DialoFlowCollator`: the negatives of the ranking loss, end to
                end, and for each token the number of the utterance that it replaces, or -1 on padding.
            loss_counts: `count_targets` summed over a whole batch, of which this is a part.
            reply: Set by `generate`.
        """
        if input_ids is None or kwargs.pop("inputs_embeds", None) is not None:
            raise ValueError("DialoFlow needs `input_ids`: speakers and contexts are found from them.")
        if "past_key_values" in kwargs:
            cache = kwargs.pop("past_key_values")
        if isinstance(cache, SharedPromptCache):
            assert reply is not None
            return self._decode(input_ids, attention_mask, cache, reply)
        kwargs.pop("token_type_ids", None)
        inspected = any(kwargs.get(name, getattr(self.config, name)) for name in _INSPECTIONS)
        if labels is None and (cache is not None or use_cache or reply is not None or inspected):
            if use_cache and cache is None:
                cache = DynamicCache(config=self.config)
            return self._continue(input_ids, attention_mask, position_ids, cache, reply, logits_to_keep, **kwargs)
        if cache is not None or inspected:
            raise ValueError("Losses are computed without a cache, attentions or hidden states. Leave `labels` out.")

        dialogues = PackedDialogues(self.config, input_ids, attention_mask, position_ids)
        if labels is not None:
            swaps = self._pack_swaps(dialogues, swap_ids, swap_turns)
            return self._losses(dialogues, Targets(self.config, dialogues, labels), swaps, loss_counts)
        hidden = self._encode(dialogues)
        padded = hidden.new_zeros(*input_ids.shape, hidden.shape[1]).index_put((dialogues.present,), hidden)
        return self._predict(dialogues, hidden, padded, logits_to_keep)

    def read_flow(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Flow:
        """The contexts and their predictions, without any work over the vocabulary."""
        dialogues = PackedDialogues(self.config, input_ids, attention_mask)
        states = self._encode(dialogues, torch.cat([dialogues.context_tokens, dialogues.closing_tokens]))
        return self._flow(dialogues, *states.split([len(dialogues.context_tokens), len(dialogues.closing_tokens)]))

    def predict_influence(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """I' of each prompt's last utterance, (batch, width): what `generate` takes as `influence`."""
        flow = self.read_flow(input_ids, attention_mask)
        return flow.predicted_influences[flow.dialogues.turns[flow.dialogues.last_tokens]]

    def word_logits(self, influences: Tensor) -> Tensor:
        """The bag-of-words head's logits for each influence."""
        return self._apply_head(self.bow_head, influences * self.config.bow_input_scale)

    def count_targets(self, input_ids: Tensor, labels: Tensor, **batch: Any) -> Tensor:
        """The number of terms in each loss of a batch, in the order of `LOSS_NAMES`."""
        dialogues = PackedDialogues(self.config, input_ids, batch.get("attention_mask"), batch.get("position_ids"))
        swaps = self._pack_swaps(dialogues, batch.get("swap_ids"), batch.get("swap_turns"))
        return Targets(self.config, dialogues, labels).counts(swaps)

    def _pack_swaps(self, dialogues: PackedDialogues, ids: Tensor | None, turns: Tensor | None) -> PackedSwaps | None:
        if ids is None or turns is None or (self.training and not self.config.loss_weights["ranking"]):
            return None
        return PackedSwaps(self.config, dialogues, ids, turns)

    def _encode(self, dialogues: PackedDialogues, keep: Tensor | None = None) -> Tensor:
        attend = PackedAttention(dialogues.lengths)
        return self.transformer.encode(dialogues.ids, dialogues.positions, dialogues.segments, attend, keep)

    def _as_contexts(self, states: Tensor) -> Tensor:
        return states.float() if self.context_norm is None else self.context_norm(states).to(states.device)

    def _flow(self, dialogues: PackedDialogues, states_before: Tensor, states_after: Tensor) -> Flow:
        before = self._as_contexts(states_before)
        if self.context_norm is not None:  # The first position's state is no `[C]`, and far outside the statistics.
            before = before * (dialogues.turn_numbers > 0)[:, None]
        predicted = self.flow(before, dialogues.turn_numbers, dialogues.turn_counts).to(before.device)
        return Flow(dialogues, before, predicted, self._as_contexts(states_after))

    def _apply_head(self, head: nn.Linear, influences: Tensor) -> Tensor:
        return head(influences.to(head.weight.dtype)).to(influences.device)

    def _generator_bias(self, influences: Tensor) -> Tensor | None:
        if self.config.objective == "flat":
            return None
        return self._apply_head(self.influence_head, influences * self.config.generator_input_scale)

    def _losses(
        self, dialogues: PackedDialogues, targets: Targets, swaps: PackedSwaps | None, counts: Tensor | None
    ) -> DialoFlowOutput:
        parts = [dialogues] if swaps is None else [dialogues, swaps]
        ids, positions, segments = (
            torch.cat([getattr(part, name) for part in parts]) for name in ("ids", "positions", "segments")
        )
        swap_closings = ids[:0] if swaps is None else len(dialogues.ids) + swaps.closing_tokens
        wanted = [targets.tokens, dialogues.context_tokens, dialogues.closing_tokens, swap_closings]
        keep, places = torch.cat(wanted).unique(return_inverse=True)
        states = self.transformer.encode(ids, positions, segments, PackedAttention(dialogues.lengths, swaps), keep)
        hidden, before, after, swapped = states[places].split([len(tokens) for tokens in wanted])
        if self.context_norm is not None and states.requires_grad:
            shift = _common_shift(dialogues, after)
            before, after = before - shift, after - shift[dialogues.closed_turns]
            swapped = swapped if swaps is None else swapped - shift[swaps.turns]
        if self.training:
            self.config.flow_checks = None  # They describe weights that are about to change.
            if self.context_norm is not None:
                self.context_norm.observe(after[targets.closed])
        flow = self._flow(dialogues, before, after)
        expected = flow.predicted_influences

        weights = self.config.loss_weights
        table = self._generator_table().to(hidden.device)
        sums: dict[str, Tensor] = {
            "generation": generator_loss(hidden, table, self._generator_bias(expected), targets.turns, targets.labels)
        }
        if weights["flow"]:
            # With a gradient into the target, the cheapest way down is to make all contexts alike.
            real = flow.after if self.config.objective == "paper" else flow.after.detach()
            errors = (flow.predicted[dialogues.closed_turns] - real)[targets.closed]
            sums["flow"] = errors.square().mean(1).sum()
        if weights["influence"] or weights["grounding"]:
            # One pass through the head serves both: its weights are far larger than its inputs.
            logits = self.word_logits(torch.cat([expected, flow.influences]) if weights["grounding"] else expected)
            predicted_logits, real_logits = logits.split([len(expected), len(logits) - len(expected)])
            if weights["influence"]:
                sums["influence"] = bag_of_words_loss(predicted_logits, targets.word_labels, targets.word_turns)
            if weights["grounding"]:
                sums["grounding"] = bag_of_words_loss(real_logits, *targets.closed_words(dialogues))
        margins = None
        if swaps is not None:
            true = flow.similarities[torch.searchsorted(dialogues.closed_turns, swaps.turns)]
            false = similarity(expected[swaps.turns], self._as_contexts(swapped) - flow.before[swaps.turns])
            margins = true - false
            if weights["ranking"]:
                # The score averages s_k over many histories. A loss on the margins would leave each its own offset.
                gaps = torch.cat([true - self.config.ranking_threshold, self.config.ranking_threshold - false])
                sums["ranking"] = functional.softplus(-gaps / self.config.ranking_temperature).sum()

        counts = (targets.counts(swaps) if counts is None else counts).clamp(min=1)
        means = {name: total / counts[LOSS_NAMES.index(name)] for name, total in sums.items()}
        loss = torch.stack([weights[name] * mean for name, mean in means.items()]).sum()
        losses: dict[str, Any] = {f"{name}_loss": mean for name, mean in means.items()}
        return DialoFlowOutput(loss=loss, swap_margins=margins, **losses, **flow.by_dialogue())

    def _generator_table(self) -> Tensor:
        if type(self.lm_head) in (TokenHead, nn.Linear) and not self.lm_head.weight.is_meta:
            return self.lm_head.weight
        # An adapter or an offloading hook acts only when the layer is called.
        return self.lm_head(torch.eye(self.config.n_embd, dtype=self.dtype, device=self.device)).T.contiguous()

    def _predict(
        self, dialogues: PackedDialogues, states: Tensor, hidden: Tensor, logits_to_keep: int | Tensor
    ) -> DialoFlowOutput:
        """Logits for `hidden`, the batch's last columns, each under its own utterance's predicted influence."""
        flow = self._flow(dialogues, states[dialogues.context_tokens], states[dialogues.closing_tokens])
        turns = torch.zeros_like(dialogues.present, dtype=torch.long).index_put((dialogues.present,), dialogues.turns)
        turns = slice_logits_to_keep(turns[:, -hidden.shape[1] :, None], logits_to_keep).squeeze(-1)
        used, places = turns.unique(return_inverse=True)
        logits = self.lm_head(slice_logits_to_keep(hidden, logits_to_keep)).to(hidden.device)
        bias = self._generator_bias(flow.predicted_influences[used])
        return DialoFlowOutput(logits=logits if bias is None else logits + bias[places], **flow.by_dialogue())

    def _continue(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        position_ids: Tensor | None,
        cache: Cache | None,
        reply: Reply | None,
        logits_to_keep: int | Tensor,
        **kwargs: Any,
    ) -> DialoFlowOutput:
        """The padded path, through GPT-2's own forward pass and cache."""
        history = None if cache is None else _history_layer(cache, self.config.n_layer)
        ids = input_ids
        if history is not None and history.get_seq_length():
            ids = torch.cat([history.values[:, 0, :, 0], input_ids], dim=1)
        new = slice(-input_ids.shape[1], None)
        present = torch.ones_like(ids) if attention_mask is None else attention_mask.long()
        if present.shape != ids.shape:
            raise ValueError("`attention_mask` must cover the cached tokens and the new ones.")
        if reply is None and position_ids is not None and ((position_ids == 0) * present[:, new]).sum(1).max() > 1:
            raise ValueError("Dialogues packed into one row cannot give a cache, attentions or hidden states.")
        segments = speaker_segments(ids.masked_fill(present == 0, -1), self.config)[:, new]
        backbone = self.transformer(
            inputs_embeds=self.transformer.embed(input_ids, segments),
            attention_mask=present,
            position_ids=(present.cumsum(1) - 1).clamp(min=0)[:, new],
            cache=cache,
            use_cache=cache is not None,
            **kwargs,
        )
        states = hidden = backbone.last_hidden_state.to(ids.device)
        if history is not None:
            states = history.update(hidden[:, None], input_ids[:, None, :, None])[0][:, 0]

        if reply is None:
            dialogues = PackedDialogues(self.config, ids, present)
            output = self._predict(dialogues, states[dialogues.present], hidden, logits_to_keep)
        else:
            if reply.bias is None and ids.shape[1] >= reply.prompt_length:
                prompt = slice(reply.prompt_length)
                prompts = PackedDialogues(self.config, ids[:, prompt], present[:, prompt])
                self._plan_reply(reply, prompts, states[:, prompt][prompts.present][prompts.context_tokens])
            output = DialoFlowOutput(logits=self._reply_logits(slice_logits_to_keep(hidden, logits_to_keep), reply))
        return DialoFlowOutput(
            **output, cache=cache, hidden_states=backbone.hidden_states, attentions=backbone.attentions
        )

    def _decode(
        self, input_ids: Tensor, attention_mask: Tensor | None, cache: SharedPromptCache, reply: Reply
    ) -> DialoFlowOutput:
        """The fast path of `generate`: each prompt is encoded once, unpadded, for all its beams."""
        if reply.bias is None:
            mask = None if attention_mask is None else attention_mask[:: cache.copies]
            prompts = PackedDialogues(self.config, input_ids[:: cache.copies], mask)
            cache.start(prompts)
            keep = torch.cat([prompts.context_tokens, prompts.last_tokens])
            states = self.transformer.encode(
                prompts.ids, prompts.positions, prompts.segments, cache.attend_prompt, keep
            )
            before, hidden = states.split([len(prompts.context_tokens), len(prompts.lengths)])
            self._plan_reply(reply, prompts, before)
            logits = self._reply_logits(hidden[:, None], reply).repeat_interleave(cache.copies, dim=0)
        else:
            hidden = self.transformer.encode(*cache.advance(input_ids[:, -1]), cache.attend_step)
            logits = self.lm_head(hidden).to(hidden.device).unflatten(0, (-1, cache.copies)).float()
            if len(logits) == len(reply.bias):
                logits += reply.bias[:, None]
            else:  # Finished prompts have left the cache.
                logits = reply.bias[:, None].repeat(1, cache.copies, 1).index_add_(0, cache.prompts, logits)
            logits = logits.flatten(0, 1)[:, None]
        return DialoFlowOutput(logits=logits, cache=cache)

    def _plan_reply(self, reply: Reply, prompts: PackedDialogues, states_before: Tensor) -> None:
        count = len(prompts.lengths)
        if reply.influence is None:
            flow = self._flow(prompts, states_before, states_before[:0])
            influences = flow.predicted_influences[prompts.turns[prompts.last_tokens]]
        else:
            influences = reply.influence.to(prompts.ids.device).repeat_interleave(count // len(reply.influence), dim=0)
        bias = self._generator_bias(influences * reply.influence_scale)
        reply.bias = (influences.new_zeros(count, self.config.vocab_size) if bias is None else bias).float()
        reply.bias[:, self.config.control_token_ids] = -torch.inf

    def _reply_logits(self, hidden: Tensor, reply: Reply) -> Tensor:
        logits = self.lm_head(hidden).to(hidden.device)
        # There is no bias yet in the early chunks of a prompt, whose logits are not used.
        return logits if reply.bias is None else logits + reply.bias[:, None]


_INSPECTIONS = ("output_attentions", "output_hidden_states")
_GPT2_SETTINGS = (
    *("n_positions", "n_embd", "n_layer", "n_head", "n_inner", "layer_norm_epsilon", "initializer_range"),
    *("resid_pdrop", "embd_pdrop", "attn_pdrop", "tie_word_embeddings"),
    *("scale_attn_weights", "scale_attn_by_inverse_layer_idx", "reorder_and_upcast_attn"),
)


def _common_shift(dialogues: PackedDialogues, states: Tensor) -> Tensor:
    """Zeros, one row an utterance, that carry the gradient of the mean of its dialogue's `[C]` states.

    The running mean undoes a shift of all states a few steps later. Subtracting this keeps the losses from chasing one.
    """
    owners = dialogues.turn_dialogues[dialogues.closed_turns]
    totals = states.new_zeros(len(dialogues.lengths), states.shape[1]).index_add(0, owners, states)
    means = totals / owners.bincount(minlength=len(totals)).clamp(min=1)[:, None]
    return (means - means.detach())[dialogues.turn_dialogues]


def _history_layer(cache: Cache, index: int) -> Any:
    """One more cache layer, of final states and token ids, which is cropped and reordered with the rest."""
    if not isinstance(cache, DynamicCache):
        raise ValueError(f"Pass a DynamicCache: a {type(cache).__name__} cannot hold the contexts.")
    while len(cache.layers) <= index:
        cache.layers.append(DynamicLayer())
    if cache.layers[index].get_seq_length() != cache.get_seq_length():
        raise ValueError("This cache holds no contexts: it was not filled by this model.")
    return cache.layers[index]
