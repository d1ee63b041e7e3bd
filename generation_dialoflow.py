"""Replies from transformers' own decoding loops, with the predicted influence computed once a reply."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import (
    DynamicCache,
    GenerationConfig,
    GenerationMixin,
    LogitsProcessor,
    LogitsProcessorList,
    TokenizersBackend,
)
from transformers.utils import logging

logger = logging.get_logger("transformers.dialoflow")

_PRIME = 2**31 - 1
_NO_WORD = re.compile(r"[^\w\ufffd]*|(['\u2019][a-z]{1,2})\1")
_STOP = re.compile(r"[.!?\n\u3002\uff01\uff1f]|^$")


@dataclass
class ReplyPlan:
    """What stays the same through one call of `generate`. The model fills `bias` once it has read the prompt."""

    prompt_length: int
    influence: Tensor | None = None
    influence_scale: float = 1.0
    bias: Tensor | None = None


def generation_setting(model: GenerationMixin, arguments: Mapping[str, Any], name: str) -> Any:
    """The value that `model.generate(**arguments)` uses."""
    if name in arguments:
        return arguments[name]
    given = getattr(arguments.get("generation_config"), name, None)
    return getattr(model.generation_config, name, None) if given is None else given


class Lexicon(NamedTuple):
    """What each token of a vocabulary is, with case and spacing set aside."""

    words: Tensor  # One number for all spellings of a word or word piece; 0 for punctuation and endings such as 's.
    spellings: Tensor  # (vocabulary, n): the tokens that share its number, or else itself.
    letters: Tensor  # A checksum of a word's letters, whose sum is the same however a text is split.
    stops: Tensor  # It ends a sentence.
    pieces: Tensor  # It goes on with a word.
    capitals: Tensor

    @classmethod
    def from_texts(cls, doubled: Sequence[str]) -> "Lexicon":
        """From the text of each token written twice, which shows whether a space comes before it."""
        numbers, words, kinds = {"": 0}, [], []
        for token, text in enumerate(map(str.strip, doubled)):
            if not text[:1].isalnum() and _NO_WORD.fullmatch(text):
                words.append(0)
                kinds.append(1 if _STOP.search(doubled[token]) else 0)
            else:  # Parts of a character all read as U+FFFD. The scripts below it, from U+2E80, have no spaces.
                key = chr(0x10000 + token) if "\ufffd" in text else text.casefold().replace(" ", "")
                words.append(numbers.setdefault(key, len(numbers)))
                is_piece = " " not in text and not "\u2e80" <= text < "\ufffd"
                kinds.append(2 * is_piece + 4 * (text[0].isupper() and text != "I I"))
        numbered, flags = torch.tensor(words), torch.tensor(kinds)
        characters = torch.frombuffer(bytearray("".join(numbers), "utf-32"), dtype=torch.int32)[1:].long()
        owners = torch.repeat_interleave(torch.tensor([*map(len, numbers)]))
        letters = owners.new_zeros(len(numbers)).index_add_(0, owners, (characters**2 * 48271 % _PRIME) ** 2 % _PRIME)
        counts, column = numbered.bincount(), numbered[:, None]
        places = (counts.cumsum(0) - counts)[column] + torch.arange(int(counts[1:].max())) % counts[column]
        spellings = numbered.argsort()[places].where(column > 0, torch.arange(len(words))[:, None])
        return cls(numbered, spellings, letters[numbered], flags & 1 > 0, flags & 2 > 0, flags & 4 > 0)

    @classmethod
    def of(cls, model: Any, tokenizer: TokenizersBackend | None = None) -> "Lexicon":
        """A model's lexicon, which it keeps. Without a tokenizer, the one that was saved beside it is read."""
        size, name = model.config.vocab_size, model.config.name_or_path
        lexicon, is_spelled = model.__dict__.get("_lexicon", (None, False))
        if lexicon is None or len(lexicon.words) != size or (tokenizer is not None and not is_spelled):
            if tokenizer is None and name:
                with suppress(OSError, ValueError):
                    tokenizer = TokenizersBackend.from_pretrained(name)
            if is_spelled := tokenizer is not None and len(tokenizer) > len(tokenizer.all_special_ids):
                decode = tokenizer.backend_tokenizer.decode
                texts = [decode([token, token]) for token in range(size)]
            else:
                logger.warning("Pass `tokenizer=` to `generate`: without it, a repeat in other case or spacing passes.")
                texts = [f"{token} {token}" for token in range(size)]
            for token in getattr(model.config, "control_token_ids", ()):
                texts[token] = ""
            lexicon = cls.from_texts(texts)
        lexicon = cls(*(table.to(model.device) for table in lexicon))
        model.__dict__["_lexicon"] = (lexicon, is_spelled)
        return lexicon


class RepetitionGuard(LogitsProcessor):
    """Keeps the replies to `prompts`, whose turns each close with an end token, from looping and from copying a turn.

    - A reply holds no run of three words twice, and a pair of tokens costs more each time that it comes again.
    - A sentence that so far is mostly a copy of one in the history is turned away at 60% of that one's words.
    - A reply cannot end while it and an earlier turn share three quarters of their words, or while it has none.

    A word or a name that has been begun can be finished. Each step reads the reply afresh, so beams may change places.
    """

    BAN = 1e4  # Finite, so that a token which another rule forces can still be taken.
    # Of a sentence's first, second... copied word. Short ones are not banned: they may be the start of a new one.
    COPY_COSTS = (0.0, 0.0, 3.0, 5.0, BAN)
    ECHO_COST = 5.0  # Of starting with the one word that was just said.
    PAIR_COST = 1.5

    def __init__(
        self,
        lexicon: Lexicon,
        prompts: Tensor,
        end_tokens: int | Sequence[int],
        attention_mask: Tensor | None = None,
        in_place: bool = False,
    ) -> None:
        self.lexicon, self.prompt_length, self.in_place = lexicon, prompts.shape[1], in_place
        self.copy_costs = torch.tensor(self.COPY_COSTS, device=prompts.device)
        ends = prompts.new_tensor(end_tokens).view(1, -1).expand(len(prompts), -1)
        if attention_mask is not None:
            prompts = prompts.where(attention_mask.bool(), ends[:, :1])
        prompts = torch.cat([ends[:, :1].expand(-1, 3), prompts], dim=1)
        is_end = torch.isin(prompts, ends[0])
        turns = is_end.cumsum(1)
        is_open = (turns == turns[:, -1:]) & ~is_end  # A prompt may hold the start of its reply.
        begun = prompts.where(is_open, ends[:, :1])[:, -3 - int(is_open.sum(1).max()) :]

        # From here on a column is a word of the history, and a group is a sentence or a turn. Padding is group 0.
        is_word = (lexicon.words[prompts] > 0) & ~is_open & ~is_end
        columns = is_word.argsort(dim=1, stable=True)[:, -1 - int(is_word.sum(1).max()) :]
        tokens, is_word = prompts.gather(1, columns), is_word.gather(1, columns)
        words, sentences = lexicon.words[tokens] * is_word, (lexicon.stops[prompts] | is_end).cumsum(1)
        groups = torch.stack([sentences.gather(1, columns), turns.gather(1, columns)], dim=1) * is_word[:, None]
        groups = (groups != groups.roll(1, 2)).cumsum(2) * is_word[:, None]
        sizes = groups.new_zeros(len(groups), 2, int(groups.max()) + 1).scatter_add_(2, groups, groups.sign())
        letters = torch.zeros_like(sizes[:, 1]).scatter_add_(1, groups[:, 1], lexicon.letters[tokens] * is_word)
        keys, order = (groups * len(lexicon.words) + words[:, None]).sort(stable=True)
        earlier_uses = torch.arange(keys.shape[2], device=keys.device) - torch.searchsorted(keys, keys)
        earlier_uses = keys.scatter(2, order, earlier_uses)
        in_name = lexicon.capitals[tokens] & (lexicon.capitals | lexicon.pieces)[tokens].roll(1, 1)
        follows = words.roll(1, 1).where(is_word & ~lexicon.pieces[tokens] & ~in_name, -1)
        said = words[:, -1:] * (sizes[:, 1].gather(1, groups[:, 1, -1:]) == 1)

        # The history's words get slots, so that a table of them is small. Slot 0 is padding's, and the last is spare.
        known, slots = words.unique(return_inverse=True)
        self.spare = len(known)
        self.slots = torch.searchsorted(known, lexicon.words).where(torch.isin(lexicon.words, known[1:]), self.spare)
        targets, slots = torch.cat([tokens, tokens[:, -1:], ends], dim=1), slots[:, None].expand_as(groups)
        self.rows = [begun, targets, slots, earlier_uses, groups, sizes, letters, follows, said > 0]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if (copies := len(scores) // len(self.rows[0])) > 1:
            self.rows = [part.repeat_interleave(copies, dim=0) for part in self.rows]
        begun, targets, slots, earlier_uses, groups, sizes, letters, follows, said_one_word = self.rows
        lexicon, reply = self.lexicon, torch.cat([begun, input_ids[:, self.prompt_length :]], dim=1)
        is_word = lexicon.words.take(reply).sign()
        tokens = reply.gather(1, is_word.argsort(dim=1, stable=True))
        words = lexicon.words.take(tokens)

        # The words that the reply's last sentence shares with each sentence, and the whole reply with each turn.
        stops = lexicon.stops.take(reply).cumsum(1)
        counted = torch.stack([is_word * (stops == stops[:, -1:]), is_word], dim=1)
        uses = counted.new_zeros(len(reply), 2, self.spare + 1)
        uses.scatter_add_(2, self.slots.take(reply)[:, None].expand_as(counted), counted)
        shared = torch.zeros_like(sizes).scatter_add_(2, groups, (uses.gather(2, slots) > earlier_uses).long())
        lengths, copied = counted.sum(2, keepdim=True), shared[:, 0] + 1
        copied *= copied > torch.maximum(0.6 * sizes[:, 0], 0.75 * (lengths[:, 0] + 1))
        copying = self.copy_costs.take(copied.clamp_(max=len(self.COPY_COSTS) - 1)).gather(1, groups[:, 0])
        is_copy = 2 * shared[:, 1] >= 0.75 * (sizes[:, 1] + lengths[:, 1])
        is_copy |= letters == lexicon.letters.take(reply).sum(1, keepdim=True)
        follows_last = (words == words[:, -1:])[:, 1:-1] & (words == words[:, -2:-1])[:, :-2]
        loops = follows_last & (words[:, :-2] > 0) & ~lexicon.pieces.take(tokens[:, 2:])
        costs = [
            copying * (follows == words[:, -1:]),
            self.ECHO_COST * (said_one_word & (lengths[:, 1] == 0)),
            self.BAN * is_copy.any(1, keepdim=True).expand(-1, targets.shape[1] - follows.shape[1] - 1),
            self.BAN * loops,
        ]

        spelled = functional.embedding(torch.cat([targets, tokens[:, 2:]], dim=1), lexicon.spellings)
        places, scores = spelled.flatten(1), scores if self.in_place else scores.clone()
        lowered = scores.gather(1, places).view_as(spelled) - torch.cat(costs, dim=1)[..., None].to(scores.dtype)
        scores.scatter_reduce_(1, places, lowered.flatten(1), "amin")
        pairs = (reply[:, 3:-1] == reply[:, -1:]) * -self.PAIR_COST
        return scores.scatter_add_(1, reply[:, 4:], pairs.to(scores.dtype))


class DialoFlowGenerationMixin(GenerationMixin):
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        *args: Any,
        influence: Tensor | None = None,
        influence_scale: float = 1.0,
        allow_repeats: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Generate one reply to each prompt. It takes the arguments of `GenerationMixin.generate`, and:

        Args:
            influence: (batch, width) or (width,), used in place of the predicted influence I'.
            influence_scale: A factor on the influence; 0 switches it off.
            allow_repeats: Leave out the `RepetitionGuard`. A generation config may hold this too.
        """
        prompts = kwargs.pop("input_ids", None) if inputs is None else inputs
        if "past_key_values" in kwargs:
            kwargs["cache"] = kwargs.pop("past_key_values")
        if generation_config is None and (kwargs.get("num_beams") or 1) > 1:
            kwargs.setdefault("do_sample", False)  # Sampling is the saved default; who asks for beams means a search.
        setting = partial(generation_setting, self, kwargs | {"generation_config": generation_config})
        self._refuse_unsupported(setting)
        prompts = self._checked_prompts(prompts, kwargs.get("attention_mask"))
        if kwargs.get("attention_mask") is None:
            kwargs["attention_mask"] = torch.ones_like(prompts)
        if influence is not None:
            width = self.config.influence_width
            if influence.shape not in ((width,), (1, width), (len(prompts), width)):
                raise ValueError(f"`influence` must be ({len(prompts)}, {width}), not {tuple(influence.shape)}.")
            influence = influence.expand(len(prompts), width)

        new_tokens = self._reply_budget(kwargs, setting, prompts.shape[1])
        if setting("cache_implementation") is not None:
            kwargs["cache_implementation"] = None
        if setting("max_new_tokens") != new_tokens:
            kwargs["max_new_tokens"] = new_tokens
            kwargs.pop("max_length", None)
        if not (setting("allow_repeats") if allow_repeats is None else allow_repeats):
            lexicon, ends = Lexicon.of(self, kwargs.get("tokenizer")), self.config.eos_token_id
            guard = RepetitionGuard(lexicon, prompts, ends, kwargs["attention_mask"], not setting("output_logits"))
            logits_processor = LogitsProcessorList([guard, *(logits_processor or ())])
        plan = ReplyPlan(prompts.shape[1], influence, influence_scale)
        return self._run_loop(prompts, generation_config, logits_processor, *args, reply_plan=plan, **kwargs)

    def _run_loop(self, prompts: Tensor, generation_config: GenerationConfig | None, *args: Any, **kwargs: Any) -> Any:
        return super().generate(prompts, generation_config, *args, **kwargs)

    def _reply_bias(self, plan: ReplyPlan, predicted: Tensor) -> Tensor:
        """What is added to each row's logits at every step, given the rows' predicted influences."""
        influences = predicted
        if plan.influence is not None:
            influences = plan.influence.to(predicted.device).repeat_interleave(len(predicted) // len(plan.influence), 0)
        bias = self.generator_bias(influences * plan.influence_scale)
        bias = predicted.new_zeros(len(predicted), self.config.vocab_size) if bias is None else bias.float()
        bias[:, self.config.control_token_ids] = -torch.inf
        return bias

    def init_continuous_batching(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("Continuous batching would leave out the influence. Use `generate` or `generate_replies`.")

    @staticmethod
    def _refuse_unsupported(setting: Callable[[str], Any]) -> None:
        cache = setting("cache")
        if cache is not None and not isinstance(cache, DynamicCache):
            raise ValueError(f"Pass a DynamicCache: a {type(cache).__name__} cannot hold the contexts.")
        if setting("cache_implementation") not in (None, "dynamic", "static"):
            raise ValueError(f"cache_implementation={setting('cache_implementation')!r} cannot hold the contexts.")
        reasons = {
            "inputs_embeds": "speakers and contexts are found from the token ids",
            "assistant_model": "a draft model would not share the influence",
            "assistant_early_exit": "the contexts are states of the last layer",
            "token_healing": "it would rewrite the speaker token that ends the prompt",
        }
        for name, reason in reasons.items():
            if setting(name) is not None and setting(name) is not False:
                raise ValueError(f"DialoFlow cannot generate with `{name}`: {reason}.")

    def _checked_prompts(self, prompts: Tensor | None, attention_mask: Tensor | None) -> Tensor:
        advice = "Encode messages with `tokenizer.apply_chat_template(messages, add_generation_prompt=True)`."
        if prompts is None or prompts.ndim != 2 or not prompts.numel():
            raise ValueError(f"`generate` needs token ids of shape (batch, length). {advice}")
        if attention_mask is not None and not attention_mask[:, -1].all():
            raise ValueError("Pad prompts on the left: a reply goes on from the last column.")
        first_columns = prompts.new_zeros(len(prompts)) if attention_mask is None else attention_mask.long().argmax(1)
        speakers = prompts.new_tensor([self.config.speaker1_token_id, self.config.speaker2_token_id])
        if not torch.isin(prompts.gather(1, first_columns[:, None]), speakers).all():
            raise ValueError(f"A prompt is plain text, or is padded and has no `attention_mask`. {advice}")
        if (prompts[:, -1] == self.config.context_token_id).any():
            raise ValueError(f"A prompt ends without the next speaker's token. {advice}")
        return prompts

    def _reply_budget(self, kwargs: dict[str, Any], setting: Callable[[str], Any], columns: int) -> int:
        """The most new tokens: those asked for, within what is left of the window."""
        room = self.config.n_positions - int(kwargs["attention_mask"].sum(1).max())
        if room < 1:
            raise ValueError(
                f"The prompt fills the window of {self.config.n_positions} tokens. `generate_replies` drops old turns."
            )
        asked = setting("max_new_tokens")
        if asked is None or (kwargs.get("max_length") and "max_new_tokens" not in kwargs):
            asked = setting("max_length") - columns if setting("max_length") else min(room, 64)
        if asked < 1:
            raise ValueError(f"The length limit leaves {asked} tokens for the reply. Raise `max_new_tokens`.")
        if asked > room:
            logger.warning(f"The window has room for {room} of the {asked} new tokens that were asked for.")
        return min(asked, room)
