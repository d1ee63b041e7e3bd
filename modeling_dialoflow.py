"""DialoFlow (Li et al., ACL 2021): GPT-2, a Flow head over its states between utterances, and the generator."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Cache, DynamicCache, DynamicLayer, GPT2Model, GPT2PreTrainedModel
from transformers import initialization as init
from transformers.modeling_utils import slice_logits_to_keep
from transformers.utils import ModelOutput, can_return_tuple

try:
    from .configuration_dialoflow import IGNORED, LOSS_NAMES, DialoFlowConfig  # type: ignore
    from .flow_dialoflow import ContextNorm, Flow, FlowHead, Padding, moved  # type: ignore
    from .generation_dialoflow import DialoFlowGenerationMixin, ReplyPlan  # type: ignore
except ImportError:
    from configuration_dialoflow import IGNORED, LOSS_NAMES, DialoFlowConfig
    from flow_dialoflow import ContextNorm, Flow, FlowHead, Padding, moved
    from generation_dialoflow import DialoFlowGenerationMixin, ReplyPlan

NEW_LAYERS = ("flow", "influence_head", "bow_head", "segment_embedding")  # Those that GPT-2 does not have.
CPU = torch.device("cpu")


def speaker_segments(config: DialoFlowConfig, input_ids: Tensor, present: Tensor) -> Tensor:
    """1 where the latest speaker token is Speaker2, else 0."""
    is_second = present & (input_ids == config.speaker2_token_id)
    is_speaker = is_second | present & (input_ids == config.speaker1_token_id)
    columns = torch.arange(input_ids.shape[-1], device=input_ids.device)
    return is_second.gather(-1, (is_speaker * columns).cummax(-1).values).long()


def runs(opens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From flags on the first item of each run: the runs' starts, each item's run, and its offset in that run."""
    starts, run = opens.nonzero().squeeze(1), opens.cumsum(0) - 1
    return starts, run, torch.arange(len(opens), device=opens.device) - starts[run]


class Structure:
    """Indices, which are worked out on the CPU: on a GPU, each whose size depends on the data would cost a wait."""

    _host: Any = None

    @property
    def host(self) -> Self:
        """The same, with its tensors on the CPU."""
        return self._host or self

    def send(self, device: torch.device) -> None:
        if self._host or device != CPU:
            self._host = self._host or copy.copy(self)
            tensors = {name: value for name, value in vars(self._host).items() if isinstance(value, Tensor)}
            vars(self).update(zip(tensors, moved(device, *tensors.values()), strict=True))


class Dialogues(Structure):
    """The structure of a batch, read from its ids. Indices count over the whole batch, without its padding.

    Attributes:
        ids, positions, segments, turns, places: One entry a token. Its place is its index in the flattened batch.
        turn_starts, turn_ends, closed: One entry an utterance. A closed one ends with `[C]`.
        first_tokens, last_tokens, lengths, turn_counts: One entry a dialogue.
        flow_tokens: The tokens whose states the Flow head reads.
    """

    def __init__(
        self, config: DialoFlowConfig, input_ids: Tensor, mask: Tensor | None = None, positions: Tensor | None = None
    ) -> None:
        device, (input_ids, mask, positions) = input_ids.device, moved(CPU, input_ids, mask, positions)
        self.present = torch.ones_like(input_ids, dtype=torch.bool) if mask is None else mask.bool()
        if input_ids.ndim != 2 or self.present.shape != input_ids.shape:
            raise ValueError("`input_ids` must be (batch, length), and `attention_mask` of the same shape.")
        if not input_ids.numel() or not self.present.any(1).all():
            raise ValueError("A row of the batch has no tokens.")
        self.places = self.present.flatten().nonzero().squeeze(1)
        opens = ((self.present.cumsum(1) == 1) | (positions is not None and positions == 0)).take(self.places)
        self.ids = input_ids.take(self.places)
        self.segments = speaker_segments(config, input_ids, self.present).take(self.places)
        self.first_tokens, owners, self.positions = runs(opens)
        opens_turn = opens | (self.ids == config.context_token_id).roll(1)
        self.turn_starts, self.turns, _ = runs(opens_turn)
        self.last_tokens, self.turn_ends = (flags.roll(-1).nonzero().squeeze(1) for flags in (opens, opens_turn))
        self.closed = self.ids[self.turn_ends] == config.context_token_id
        self.flow_tokens = torch.cat([self.turn_ends, self.first_tokens])
        self.lengths: list[int] = owners.bincount().tolist()
        self.turn_counts: list[int] = owners[self.turn_starts].bincount().tolist()
        if (longest := max(self.lengths)) > config.n_positions:
            raise ValueError(
                f"A dialogue has {longest} tokens; the model reads {config.n_positions}. Use `tokenizer.windows`."
            )
        self.send(device)


class Swaps(NamedTuple):
    """Utterances that stand in for real ones."""

    ids: Tensor  # Their tokens, end to end.
    turns: Tensor  # For each, the utterance that it replaces.


class Targets(Structure):
    """What each loss is a mean over, and the `counts` of its terms. Markers are no targets, whatever the labels say."""

    def __init__(
        self, config: DialoFlowConfig, dialogues: Dialogues, labels: Tensor, ids: Tensor | None, turns: Tensor | None
    ) -> None:
        self.dialogues, labels = dialogues, labels[dialogues.present]
        is_target = ~torch.isin(labels, labels.new_tensor([IGNORED, *config.control_token_ids]))
        self.tokens = (is_target & (dialogues.positions > 0)).nonzero().squeeze(1) - 1  # Each predicts the next.
        self.labels, self.turns = labels[self.tokens + 1], dialogues.turns[self.tokens]
        self.words = ~torch.isin(self.labels, labels.new_tensor(config.eos_token_id))
        self.closed_words = self.words & dialogues.closed[self.turns]
        self.learned = dialogues.closed & (self.turns.bincount(minlength=len(dialogues.closed)) > 0)
        self.swaps, self.swap_turns = None, self.turns[:0]
        if ids is not None and turns is not None:
            if len(ids) != len(dialogues.lengths):
                raise ValueError("`swap_ids` needs one row a dialogue.")
            replaced = turns + dialogues.turns[dialogues.first_tokens, None]
            self.swaps = Swaps(ids[turns >= 0], replaced[(turns >= 0) & (ids == config.context_token_id)])
            self.swap_turns = self.swaps.turns
        sums = (int(flags.sum()) for flags in (self.learned, self.words, self.closed_words))
        self.counts = labels.new_tensor([len(self.labels), *sums, len(self.swap_turns)])


@dataclass
class DialoguesFlow(Flow):
    dialogues: Dialogues

    @property
    def last_influences(self) -> Tensor:
        """I' of each dialogue's last utterance."""
        return self.predicted_influences[self.dialogues.turns[self.dialogues.last_tokens]]


@dataclass
class DialoFlowOutput(ModelOutput):
    """
    Args:
        loss: The weighted sum of the losses. A loss of weight 0 is not computed.
        contexts: (dialogues, utterances + 1, width): C_1, then the context after each closed utterance.
        predicted_contexts: (dialogues, utterances, width). Entry k predicts `contexts[:, k + 1]`.
        context_mask: True where `contexts` is not padding.
        swap_margins: For each swap, s_k of the true utterance less s_k of the swapped one.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: Cache | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    generation_loss: Tensor | None = None
    flow_loss: Tensor | None = None
    influence_loss: Tensor | None = None
    grounding_loss: Tensor | None = None
    ranking_loss: Tensor | None = None
    contexts: Tensor | None = None
    predicted_contexts: Tensor | None = None
    context_mask: Tensor | None = None
    swap_margins: Tensor | None = None


class DialoFlowBackbone(GPT2Model):
    """GPT-2 with a segment embedding of one row a speaker."""

    def __init__(self, config: DialoFlowConfig) -> None:
        super().__init__(config)
        self.segment_embedding = nn.Embedding(2, config.n_embd)
        self.post_init()

    def embed(self, ids: Tensor, segments: Tensor) -> Tensor:
        tokens = self.wte(ids)
        return tokens + self.segment_embedding(segments).to(tokens.device)

    def forward(self, input_ids: Tensor | None = None, **kwargs: Any) -> Any:
        if input_ids is not None:
            raise ValueError(
                "The backbone was called alone, as TRL's trainers do. That leaves out the speakers, the Flow module "
                "and both heads, which would stay untrained. Use DialoFlowTrainer or transformers' Trainer."
            )
        return super().forward(**kwargs)


class TiedHead(nn.Module):
    """A vocabulary head whose weight is the token table times a small matrix."""

    def __init__(self, width: int, vocab_size: int, table_width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(table_width, width)), nn.Parameter(torch.empty(vocab_size))

    def forward(self, influences: Tensor, token_head: nn.Module) -> Tensor:
        return token_head(functional.linear(influences, self.weight)).to(self.bias.device) + self.bias


class DialoFlowForConversation(GPT2PreTrainedModel, DialoFlowGenerationMixin):
    """The backbone, the Flow head, the generator and the bag-of-words head.

    The generator's W1 [I'; h] + b1 is kept as `lm_head(h) + influence_head(I')`: the second term is the same through
    an utterance, and is computed once for it.
    """

    config: DialoFlowConfig
    accepts_loss_kwargs = False
    _tied_weights_keys = {"lm_head.weight": "transformer.wte.weight"}
    _keep_in_fp32_modules_strict = ["context_norm"]
    _supports_attention_backend = _can_compile_fullgraph = False
    _backbone_class = DialoFlowBackbone

    def __init__(self, config: DialoFlowConfig) -> None:
        if config.model_type != DialoFlowConfig.model_type:
            raise ValueError(f"A {config.model_type!r} config has no Flow module. Use `from_gpt2`.")
        super().__init__(config)
        self.transformer = self._backbone_class(config)
        self.context_norm = ContextNorm(config.n_embd) if config.standardize_contexts else None
        self.flow = FlowHead(config.of_flow_head(), own_norm=False)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        shape = (config.influence_width, config.vocab_size)
        self.influence_head, self.bow_head = (
            TiedHead(*shape, config.n_embd) if config.tie_vocabulary_heads else nn.Linear(*shape) for _ in range(2)
        )
        self.register_load_state_dict_post_hook(_weights_changed)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if module is self.influence_head or isinstance(module, TiedHead):
            (init.zeros_ if module is self.influence_head else init.eye_)(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, ContextNorm):
            module.reset_parameters()
        else:
            super()._init_weights(module)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "peft_config":  # The one sign that PEFT gives a model of its adapters.
            self.config.flow_checks = None
        super().__setattr__(name, value)

    def resize_token_embeddings(self, new_num_tokens: int | None = None, *args: Any, **kwargs: Any) -> nn.Embedding:
        if new_num_tokens is not None and new_num_tokens <= max(self.config.control_token_ids):
            raise ValueError(f"A vocabulary of {new_num_tokens} tokens would lose the markers.")
        table = super().resize_token_embeddings(new_num_tokens, *args, **kwargs)
        for head in (self.influence_head, self.bow_head):
            for name in ("bias",) if self.config.tie_vocabulary_heads else ("weight", "bias"):
                old = getattr(head, name)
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
        skip_logits: bool = False,
        reply_plan: ReplyPlan | None = None,
        targets: Targets | None = None,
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
            skip_logits: Return none, which saves their time and memory.
            reply_plan: Set by `generate`.
            targets: `find_targets` of this batch while it was on the CPU. Without them, a GPU is waited for once.
        """
        if input_ids is None or kwargs.pop("inputs_embeds", None) is not None:
            raise ValueError("DialoFlow needs `input_ids`: speakers and contexts are found from them.")
        cache = kwargs.pop("past_key_values", cache)
        has_loss = labels is not None or targets is not None
        if has_loss and cache is not None:
            raise ValueError("Losses are computed without a cache. Leave `labels` out.")
        if use_cache and cache is None and not has_loss:
            cache = DynamicCache(config=self.config)
        shown = {name: kwargs.get(name) or getattr(self.config, name) for name in _INSPECTIONS}
        if reply_plan is not None:
            return self._reply_step(reply_plan, input_ids, attention_mask, cache, logits_to_keep, shown)

        ids, states, output = input_ids, None, dict[str, Any]()
        if cache is not None or any(shown.values()):
            ids, states, output = self._continue(input_ids, attention_mask, cache, shown)
        if labels is not None and targets is None:
            targets = self.find_targets(ids, labels, attention_mask, position_ids, swap_ids, swap_turns)
        if targets:
            dialogues = targets.dialogues
            if dialogues.present.shape != ids.shape:
                raise ValueError("`targets` are those of another batch.")
            dialogues.send(ids.device)
            targets.send(ids.device)
        else:
            positions = position_ids if ids.shape == input_ids.shape else None
            dialogues = Dialogues(self.config, ids, attention_mask, positions)
        if states is not None and len(dialogues.lengths) > len(ids):
            raise ValueError("Dialogues packed into one row cannot give a cache, attentions or hidden states.")
        learns = self.training and torch.is_grad_enabled()
        if learns:
            self._prepare_to_learn()

        host = dialogues.host
        kept = nothing = host.ids[:0]
        if not skip_logits:
            numbers = (host.present.flatten().cumsum(0).view_as(host.present) - 1) * host.present
            keep = logits_to_keep.cpu() if isinstance(logits_to_keep, Tensor) else logits_to_keep
            kept = slice_logits_to_keep(numbers[:, -input_ids.shape[1] :, None], keep).squeeze(-1)
        wanted = [host.flow_tokens, targets.host.tokens if targets else nothing, kept.flatten()]
        tokens, sizes = torch.cat(wanted), [len(part) for part in wanted]
        if states is None or targets:
            states = self._encode(dialogues, tokens, targets.swaps if targets else None)
        else:
            states = states.flatten(0, 1).index_select(0, *moved(states.device, host.places[tokens]))
        flow_states, before_targets, hidden, swapped = states.split([*sizes, len(states) - len(tokens)])
        flow = self._flow(dialogues, flow_states, targets, swapped)
        if targets:
            output |= self._losses(flow, before_targets, targets, loss_counts)
        if not skip_logits:
            hidden = hidden.unflatten(0, kept.shape)
            output["logits"] = self._logits(hidden, flow.predicted_influences, host.turns[kept])
            if learns and not targets and _trains(self.bow_head):
                output["logits"].register_hook(_refuse_outside_loss)
        pad = flow.padding.pad
        is_context = pad(dialogues.closed)
        return DialoFlowOutput(
            contexts=torch.cat([pad(flow.before)[:, :1], pad(flow.after) * is_context[..., None]], dim=1),
            predicted_contexts=pad(flow.predicted),
            context_mask=functional.pad(is_context, (1, 0), value=True),
            **output,
        )

    def read_flow(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> DialoguesFlow:
        """The contexts and their predictions, without any work over the vocabulary."""
        dialogues = Dialogues(self.config, input_ids, attention_mask)
        return self._flow(dialogues, self._encode(dialogues, dialogues.host.flow_tokens))

    def predict_influence(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """I' of each prompt's last utterance, (batch, width): what `generate` takes as `influence`."""
        return self.read_flow(input_ids, attention_mask).last_influences

    def word_logits(self, influences: Tensor) -> Tensor:
        """The bag-of-words head: W2 I + b2."""
        return self._apply_head(self.bow_head, influences * self.config.bow_input_scale)

    def generator_bias(self, influences: Tensor) -> Tensor | None:
        """The generator's term from the influence, which a flat model does not have."""
        if self.config.objective == "flat":
            return None
        return self._apply_head(self.influence_head, influences * self.config.generator_input_scale)

    def count_targets(self, input_ids: Tensor, labels: Tensor, **batch: Any) -> Tensor:
        """The number of terms in each loss of a batch, in the order of `LOSS_NAMES`."""
        targets = batch.get("targets") or self.find_targets(input_ids, labels, **batch)
        return moved(input_ids.device, targets.host.counts)[0]

    def find_targets(
        self,
        input_ids: Tensor,
        labels: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        swap_ids: Tensor | None = None,
        swap_turns: Tensor | None = None,
        **_: Any,
    ) -> Targets:
        """The structure of a batch and its losses, on the CPU. `forward` and `count_targets` take it as `targets`."""
        ranks = self.config.loss_weights["ranking"] or not self.training
        given = moved(CPU, input_ids, attention_mask, position_ids, labels, swap_ids if ranks else None, swap_turns)
        return Targets(self.config, Dialogues(self.config, *given[:3]), *given[3:])

    def _encode(self, dialogues: Dialogues, tokens: Tensor, swaps: Swaps | None = None) -> Tensor:
        """The final states of `tokens`, and then of each swap's `[C]`. Both arguments are best given on the CPU."""
        device, host = dialogues.ids.device, dialogues.host
        padding = Padding(dialogues.lengths, device)
        embedded = self.transformer.embed(padding.pad(dialogues.ids), padding.pad(dialogues.segments))
        states = padding.unpad(self.transformer(inputs_embeds=embedded, use_cache=False).last_hidden_state)
        states = states.index_select(0, *moved(device, tokens))
        if swaps is None or not len(swaps.turns):
            return states
        ids, turns = moved(CPU, *swaps)
        pieces = ids.tensor_split((ids == self.config.context_token_id).nonzero()[:-1, 0] + 1)
        histories = (host.ids[end - host.positions[end] : end] for end in host.turn_starts[turns])
        rows = [torch.cat(pair) for pair in zip(histories, pieces, strict=True)]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        swapped = Dialogues(self.config, ids, ids >= 0)
        swapped.send(device)
        return torch.cat([states, self._encode(swapped, swapped.host.last_tokens)])

    def _continue(
        self, input_ids: Tensor, attention_mask: Tensor | None, cache: Cache | None, shown: dict[str, bool]
    ) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The ids and final states of the cached tokens and the new ones, and what else GPT-2 returns."""
        history = None if cache is None else _history_layer(cache, self.config.n_layer)
        ids, new = input_ids, slice(-input_ids.shape[1], None)
        if history is not None and history.get_seq_length():
            ids = torch.cat([history.values[:, 0, :, 0], input_ids], dim=1)
        present = torch.ones_like(ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        if present.shape != ids.shape:
            raise ValueError("`attention_mask` must cover the cached tokens and the new ones.")
        output = self.transformer(
            inputs_embeds=self.transformer.embed(input_ids, speaker_segments(self.config, ids, present)[:, new]),
            attention_mask=present,
            position_ids=(present.cumsum(1) - 1).clamp(min=0)[:, new],
            cache=cache,
            use_cache=cache is not None,
            **shown,
        )
        states = output.last_hidden_state.to(ids.device)
        if history is not None:
            states = history.update(states[:, None], input_ids[:, None, :, None])[0][:, 0]
        return ids, states, {"cache": cache, "hidden_states": output.hidden_states, "attentions": output.attentions}

    def _flow(
        self, dialogues: Dialogues, states: Tensor, targets: Targets | None = None, swapped: Tensor | None = None
    ) -> DialoguesFlow:
        """`states` are those of `dialogues.flow_tokens`."""
        ends, firsts = states.split([len(dialogues.turn_ends), len(dialogues.first_tokens)])
        learning = (swapped, targets.swap_turns, targets.learned) if targets else (None,) * 3
        flow = self.flow(ends, dialogues.turn_counts, *learning, dialogues.closed, firsts, self.context_norm)
        parts = {name: part.to(ends.device) for name, part in vars(flow).items() if isinstance(part, Tensor)}
        return DialoguesFlow(config=self.config, padding=flow.padding, dialogues=dialogues, **parts)

    def _apply_head(self, head: Any, influences: Tensor) -> Tensor:
        table = [self.lm_head] if self.config.tie_vocabulary_heads else []
        return head(influences.to(head.weight.dtype), *table).to(influences.device)

    def _logits(self, hidden: Tensor, influences: Tensor, turns: Tensor) -> Tensor:
        """The generator: each state under the predicted influence of its utterance. `turns` are on the CPU."""
        used, places = moved(hidden.device, *turns.unique(return_inverse=True))
        logits, bias = self.lm_head(hidden).to(hidden.device), self.generator_bias(influences[used])
        return logits if bias is None else logits + bias[places]

    def _generation_loss(self, hidden: Tensor, influences: Tensor, targets: Targets) -> Tensor:
        logits = self._logits(hidden, influences, targets.host.turns)
        return functional.cross_entropy(logits.float(), targets.labels, reduction="sum")

    def _plans(self, flow: DialoguesFlow) -> Tensor:
        """What the generator reads. I' tells it nothing that the history does not, so it learns from some real I."""
        if not (self.training and self.config.plan_rate):
            return flow.predicted_influences
        # Chosen by position and not by chance, so that the split of a batch changes nothing.
        draws = (flow.dialogues.positions[flow.dialogues.turn_starts] + 1) * 0.618034 % 1
        chosen = (draws < self.config.plan_rate) & flow.dialogues.closed
        return torch.where(chosen[:, None], flow.influences.detach(), flow.predicted_influences)

    def _losses(
        self, flow: DialoguesFlow, hidden: Tensor, targets: Targets, counts: Tensor | None
    ) -> dict[str, Tensor]:
        weights, expected = self.config.loss_weights, flow.predicted_influences
        sums = {"generation": self._generation_loss(hidden, self._plans(flow), targets), "flow": flow.flow_loss}
        if weights["influence"] or weights["grounding"]:
            # One softmax an utterance, and one pass through the head: its weights are far larger than its inputs.
            logits = self.word_logits(torch.cat([expected, flow.influences]) if weights["grounding"] else expected)
            log_probabilities = functional.log_softmax(logits, dim=-1, dtype=torch.float32)
            entries = targets.turns * logits.shape[1] + targets.labels
            found = log_probabilities.view(-1, len(expected) * logits.shape[1]).index_select(1, entries)
            asked = {"influence": targets.words, "grounding": targets.closed_words}
            sums |= {name: -row.where(asked[name], 0).sum() for name, row in zip(asked, found, strict=False)}
        output = {}
        if targets.swaps:
            sums["ranking"], output["swap_margins"] = flow.ranking_loss, torch.sub(*flow.swap_similarities)
        divisors = dict(zip(LOSS_NAMES, (targets.counts if counts is None else counts).clamp(min=1), strict=True))
        means = {name: sums[name] / divisors[name] for name in sums if weights[name] or name == "generation"}
        output["loss"] = torch.stack([weights[name] * mean for name, mean in means.items()]).sum()
        return output | {f"{name}_loss": mean for name, mean in means.items()}

    def _reply_step(
        self,
        plan: ReplyPlan,
        input_ids: Tensor,
        mask: Tensor | None,
        cache: Cache | None,
        keep: int | Tensor,
        shown: dict[str, bool],
    ) -> DialoFlowOutput:
        ids, states, output = self._continue(input_ids, mask, cache, shown)
        if plan.bias is None and ids.shape[1] >= (end := plan.prompt_length):
            prompts = Dialogues(self.config, ids[:, :end], None if mask is None else mask[:, :end])
            flow = self._flow(prompts, states[:, :end].flatten(0, 1)[prompts.places[prompts.flow_tokens]])
            plan.bias = self._reply_bias(plan, flow.last_influences)
        logits = self.lm_head(slice_logits_to_keep(states[:, -input_ids.shape[1] :], keep)).to(ids.device)
        # There is no bias yet in the early chunks of a prompt, whose logits are not used.
        return DialoFlowOutput(logits=logits if plan.bias is None else logits + plan.bias[:, None], **output)

    def _prepare_to_learn(self) -> None:
        # An adapter holds the contexts' statistics only where PEFT has wrapped them. Else they must stay the base's.
        unsaved = hasattr(self, "peft_config") and isinstance(self.context_norm, ContextNorm)
        is_new = self.config.fresh_heads and self.config.objective != "flat"
        if is_new and (unsaved or not all(map(_trains, (self.flow.ln_f, self.influence_head, self.bow_head)))):
            raise ValueError(
                "The Flow module and the heads are new, and this run would leave them untrained or unsaved. With PEFT, "
                f"use `dialoflow.lora_config(model)`, or set `modules_to_save={[*NEW_LAYERS, 'context_norm']}`."
            )
        if unsaved and self.context_norm:
            self.context_norm.eval()
        _weights_changed(self)


_INSPECTIONS = ("output_attentions", "output_hidden_states")


def _trains(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _weights_changed(model: DialoFlowForConversation, *_: object) -> None:
    model.config.flow_checks, model.config.fresh_heads = None, False


def _refuse_outside_loss(gradient: Tensor) -> None:
    raise ValueError(
        "A loss on the logits alone, as with label smoothing or `compute_loss_func`, would leave the bag-of-words head "
        "untrained. Pass `labels` and use the model's `loss`, or freeze `model.bow_head` if that is what you want."
    )


def _history_layer(cache: Cache, index: int) -> DynamicLayer:
    """One more cache layer, of final states and token ids, which is cropped and reordered with the rest."""
    if not isinstance(cache, DynamicCache):
        raise ValueError(f"Pass a DynamicCache: a {type(cache).__name__} cannot hold the contexts.")
    while len(cache.layers) <= index:
        cache.layers.append(DynamicLayer())
    if cache.layers[index].get_seq_length() != cache.get_seq_length():
        raise ValueError("This cache holds no contexts: it was not filled by this model.")
    return cache.layers[index]
