"""The one place where a dialogue becomes token ids: `[Speaker1] u_1 <eos> [C] [Speaker2] u_2 <eos> [C] ...`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from transformers import AutoTokenizer, BatchEncoding, GenerationConfig, GPT2Config, TokenizersBackend
from transformers.utils import logging

logger = logging.get_logger("transformers.dialoflow")

Message = dict[str, str]
Dialogue = Sequence[Mapping[str, Any]] | Sequence[str]

ROLES = ("user", "assistant")
SILENT_ROLES = ("system", "developer", "tool", "function")
MARKERS = {"context_token": "[C]", "speaker1_token": "[Speaker1]", "speaker2_token": "[Speaker2]"}
MARKERS_PER_UTTERANCE = 3
REPLY_TOKENS = 64

# For tools that render text and encode it themselves. A zero-width space keeps a typed control token as text.
CHAT_TEMPLATE = """\
{%- set state = namespace(role=none, count=0) -%}
{%- set speakers = [speaker1_token, speaker2_token] -%}
{%- for message in messages if message.role in ('user', 'assistant') and message.content -%}
  {%- set line = namespace(text=message.content) -%}
  {%- if line.text is not string -%}
    {%- set line.text = line.text | selectattr('text', 'defined') | map(attribute='text') | join(' ') -%}
  {%- endif -%}
  {%- for token in speakers + [context_token, eos_token] -%}
    {%- set line.text = line.text | trim | replace(token, token[0] + '\\u200b' + token[1:]) -%}
  {%- endfor -%}
  {%- if line.text and message.role == state.role -%}
    {{- ' ' + line.text -}}
  {%- elif line.text -%}
    {{- (eos_token + context_token if state.count else '') + speakers[state.count % 2] + line.text -}}
    {%- set state.role = message.role -%}
    {%- set state.count = state.count + 1 -%}
  {%- endif -%}
{%- endfor -%}
{{- eos_token + context_token if state.count else '' -}}
{{- speakers[state.count % 2] if add_generation_prompt else '' -}}
"""


def message_text(content: Any, left_out: Counter[str]) -> str:
    """The text of a message's content: a string, nothing, or a list of parts."""
    if content is None or isinstance(content, str):
        return (content or "").strip()
    if not isinstance(content, list | tuple):
        raise ValueError(f"a message's content must be text, not {type(content).__name__}")
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
    if others := sum(not isinstance(text, str) for text in texts):
        left_out["content parts that are not text"] += others
    return " ".join(text for text in texts if isinstance(text, str)).strip()


def to_utterances(dialogue: Dialogue, left_out: Counter[str] | None = None) -> list[Message]:
    """Alternating, non-empty user and assistant messages. What is no utterance is counted in `left_out`."""
    if isinstance(dialogue, str | Mapping) or not isinstance(dialogue, Iterable):
        raise ValueError(f"a dialogue is a list of messages or of strings, not a {type(dialogue).__name__}")
    left_out = Counter() if left_out is None else left_out
    turns: list[tuple[str, list[str]]] = []
    for index, message in enumerate(dialogue):
        if isinstance(message, str):
            role, text = ROLES[index % 2], message.strip()
        elif isinstance(message, Mapping) and "role" in message and ("content" in message or "tool_calls" in message):
            role, text = message["role"], message_text(message.get("content"), left_out)
        else:
            raise ValueError(f"message {index + 1} is neither a string nor has `role` and `content`")
        if role in SILENT_ROLES:
            left_out["system and tool messages"] += 1
        elif role not in ROLES:
            raise ValueError(f"message {index + 1} has the role {role!r}; use 'user' and 'assistant'")
        elif not text:
            left_out["empty turns"] += 1
        elif turns and turns[-1][0] == role:
            turns[-1][1].append(text)
        else:
            turns.append((role, [text]))
    return [{"role": role, "content": " ".join(texts)} for role, texts in turns]


def encode_ends(
    encode: Callable[[list[str]], list[list[int]]], texts: Sequence[str], window: int, left_out: Counter[str]
) -> list[list[int]]:
    """`encode(texts)` for a model that reads `window` tokens: the middle of a huge text is counted, not encoded."""
    reach = 16 * window

    def both_ends(text: str, reach: int) -> list[int]:
        if len(text) <= 2 * reach:
            return encode([text])[0]
        start, end = encode([text[:reach], text[-reach:]])
        if min(len(start), len(end)) < 2 * window:  # Twice, since the tokens next to a cut can change.
            return both_ends(text, 4 * reach)
        left_out["characters in the middle of huge turns"] += len(text) - 2 * reach
        return start + end

    usual = iter(encode([text for text in texts if len(text) <= 2 * reach]))
    return [next(usual) if len(text) <= 2 * reach else both_ends(text, reach) for text in texts]


class DialoFlowTokenizer(TokenizersBackend):
    """Any fast tokenizer, with `[C]`, two speaker tokens and the chat template."""

    _auto_class = "AutoTokenizer"
    model_input_names = ["input_ids", "attention_mask"]
    padding_side = "left"

    @classmethod
    def from_gpt2(cls, name_or_path: str) -> "DialoFlowTokenizer":
        """The tokenizer of any model of GPT-2's architecture, with the markers added."""
        source = AutoTokenizer.from_pretrained(name_or_path, trust_remote_code=False)
        if len(source) <= len(source.all_special_ids):
            raise ValueError(f"{name_or_path} has no tokenizer files.")
        end = source.eos_token or source.sep_token or "<eos>"
        window = GPT2Config.from_pretrained(name_or_path).n_positions
        return cls.from_backend(source.backend_tokenizer, window, eos_token=end, pad_token=source.pad_token or end)

    @classmethod
    def from_backend(cls, backend: Any, window: int, **special_tokens: str) -> "DialoFlowTokenizer":
        """Wrap a `tokenizers.Tokenizer`. Markers that `special_tokens` does not name get the usual names."""
        return cls(
            tokenizer_object=backend,
            model_max_length=window,
            chat_template=CHAT_TEMPLATE,
            padding_side="left",
            clean_up_tokenization_spaces=False,
            **MARKERS | special_tokens,
        )

    def config_settings(self, min_vocab_size: int = 0) -> dict[str, Any]:
        """What a `DialoFlowConfig` must say to fit this tokenizer."""
        ids = {f"{name}_id": getattr(self, f"{name}_id") for name in (*MARKERS, "eos_token")}
        vocab_size = max(len(self), min_vocab_size)
        special = {index for index, token in self.added_tokens_decoder.items() if token.special}
        reserved = sorted(special.union(range(len(self), vocab_size)) - set(ids.values()))
        others = {"bos_token_id": None, "pad_token_id": self.pad_token_id}
        return ids | others | {"vocab_size": vocab_size, "reserved_token_ids": reserved}

    def reply_defaults(self) -> GenerationConfig:
        """Sampling that gives varied replies, which start with something visible."""
        texts = self.backend_tokenizer.decode_batch([[index] for index in range(len(self))], skip_special_tokens=False)
        return GenerationConfig(
            do_sample=True,
            temperature=0.7,
            top_k=50,
            top_p=0.9,
            max_new_tokens=self.reply_room,
            begin_suppress_tokens=[self.eos_token_id, *(index for index, text in enumerate(texts) if not text.strip())],
            eos_token_id=self.eos_token_id,
            pad_token_id=self.pad_token_id,
        )

    @property
    def reply_room(self) -> int:
        return min(REPLY_TOKENS, self.model_max_length // 4)

    def encode_texts(self, texts: Sequence[str], left_out: Counter[str] | None = None) -> list[list[int]]:
        """Token ids without markers; a typed control token stays text. With `left_out`, as by `encode_ends`."""
        if left_out is not None:
            return encode_ends(self.encode_texts, texts, self.model_max_length, left_out)
        backend = self.backend_tokenizer
        added, (size, encoder) = backend.get_added_tokens_decoder(), self.__dict__.get("_text_encoder", (None, None))
        if encoder is None and backend.truncation is None:
            rows = [encoding.ids for encoding in backend.encode_batch_fast(list(texts), add_special_tokens=False)]
            if backend.truncation is None and backend.padding is None and all(map(set(added).isdisjoint, rows)):
                return rows
        # A private copy, since switching `encode_special_tokens` on the shared one would race with other threads.
        if size != len(added):
            encoder = type(backend).from_str(backend.to_str())
            encoder.no_padding()
            encoder.no_truncation()
            self.__dict__["_text_encoder"] = (len(added), encoder)
        encoder.encode_special_tokens = True  # Pickling forgets it.
        return [encoding.ids for encoding in encoder.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode_dialogues(
        self, dialogues: Iterable[Sequence[Mapping[str, Any]]], left_out: Counter[str] | None = None
    ) -> list[list[list[int]]]:
        """The text ids of each utterance of each dialogue, as `to_utterances` gives them."""
        dialogues = list(dialogues)
        encoded = iter(self.encode_texts([turn["content"] for dialogue in dialogues for turn in dialogue], left_out))
        return [[next(encoded) for _ in dialogue] for dialogue in dialogues]

    def join(self, utterances: Sequence[Sequence[int]], prompt: bool = False, first_turn: int = 0) -> list[int]:
        """Utterances with their markers; as a `prompt`, with the next speaker's token at the end."""
        speakers = (self.speaker1_token_id, self.speaker2_token_id)
        closing = (self.eos_token_id, self.context_token_id)
        ids: list[int] = []
        for turn, utterance in enumerate(utterances, first_turn):
            ids += (speakers[turn % 2], *utterance, *closing)
        return [*ids, speakers[(first_turn + len(utterances)) % 2]] if prompt else ids

    @staticmethod
    def latest(utterances: Sequence[Sequence[int]], max_length: int, end: int | None = None) -> int:
        """The index from which the utterances before `end` fit in `max_length` tokens, markers included."""
        start = len(utterances) if end is None else end
        while start and (max_length := max_length - len(utterances[start - 1]) - MARKERS_PER_UTTERANCE) >= 0:
            start -= 1
        return start

    @classmethod
    def windows(
        cls, utterances: Sequence[Sequence[int]], max_length: int, overlap: int = 0
    ) -> Iterator[tuple[int, int, int]]:
        """Cover utterances, each of which fits, with windows `(start, first_new, end)`.

        A window repeats as history the utterances that fit in `overlap` tokens, and at least one where there is room.
        """
        end = 0
        while end < len(utterances):
            first_new = end
            start = min(cls.latest(utterances, overlap, end), end - 1) if overlap else end
            start = max(start, cls.latest(utterances, max_length, end + 1))
            if start > end:
                raise ValueError(f"Utterance {end + 1} does not fit in a window of {max_length} tokens.")
            room = max_length - sum(len(text) + MARKERS_PER_UTTERANCE for text in utterances[start:end])
            while end < len(utterances) and (room := room - len(utterances[end]) - MARKERS_PER_UTTERANCE) >= 0:
                end += 1
            yield start, first_new, end

    def fit_history(
        self, utterances: Sequence[Sequence[int]], max_length: int, left_out: Counter[str]
    ) -> Sequence[Sequence[int]]:
        """The latest whole utterances that fit, or else the end of the last one."""
        if max_length <= MARKERS_PER_UTTERANCE:
            raise ValueError(f"{max_length} tokens leave no room for a history. Ask for a shorter reply.")
        start = self.latest(utterances, max_length)
        kept = utterances[start:]
        if utterances and not kept:
            start, kept = start - 1, [utterances[-1][MARKERS_PER_UTTERANCE - max_length :]]
            left_out["tokens of turns longer than the window"] += len(utterances[-1]) - len(kept[0])
        if start:
            left_out["old turns beyond the window"] += start
        return kept

    def apply_chat_template(self, conversation: Dialogue | Sequence[Dialogue], **options: Any) -> Any:
        """Encode a dialogue, or a list of them, with the stock options. `truncation` drops the oldest whole turns.

        A prompt for generation always drops those that would leave no room for a reply, and says so. Another
        `chat_template` than DialoFlow's is rendered and encoded as by any tokenizer.
        """
        if self.get_chat_template(options.get("chat_template")).strip() != CHAT_TEMPLATE.strip():
            return super().apply_chat_template(conversation, **options)
        if isinstance(conversation, str):
            raise ValueError("A dialogue is a list of messages or of strings, not one string.")
        batched = bool(conversation) and isinstance(conversation[0], list | tuple)
        given: Any = conversation if batched else [conversation]
        dialogues = [to_utterances(dialogue) for dialogue in given]
        if not options.get("tokenize", True):
            rendered = super().apply_chat_template(dialogues, **options)
            return rendered if batched else rendered[0]

        rows, masks = self._encode_chats(dialogues, options)
        padding = {"padding": options.get("padding", False), "verbose": False}
        padding["max_length"] = options.get("max_length") if padding["padding"] == "max_length" else None
        for name in ("padding_side", "pad_to_multiple_of"):
            padding[name] = (options.get("tokenizer_kwargs") or {}).get(name)
        columns = dict(self.pad({"input_ids": rows}, **padding))
        if options.get("return_assistant_tokens_mask"):
            marks = iter(mark for mask in masks for mark in mask)
            columns["assistant_masks"] = [[real and next(marks) for real in row] for row in columns["attention_mask"]]
        if not batched and options.get("return_tensors") is None:
            columns = {name: column[0] for name, column in columns.items()}
        encoding = BatchEncoding(columns, tensor_type=options.get("return_tensors"))
        return encoding if options.get("return_dict", True) else encoding["input_ids"]

    def _encode_chats(self, dialogues: list[list[Message]], options: Mapping[str, Any]) -> tuple[list[list[int]], ...]:
        """Each dialogue's ids, and its mask of the assistant's text and end tokens."""
        prompt, left_open = bool(options.get("add_generation_prompt")), bool(options.get("continue_final_message"))
        if prompt and left_open:
            raise ValueError("Choose one of `add_generation_prompt` and `continue_final_message`.")
        cuts = prompt or left_open or options.get("truncation")
        asked = options.get("truncation") and options.get("max_length")
        limit = (asked or self.model_max_length - self.reply_room * (prompt or left_open)) - prompt
        left_out: Counter[str] = Counter()
        encoded = self.encode_dialogues(dialogues, left_out if cuts and limit <= self.model_max_length else None)
        rows, masks = [], []
        for dialogue, whole in zip(dialogues, encoded, strict=True):
            kept = self.fit_history(whole, limit, left_out) if cuts else whole
            rows.append(self.join(kept, prompt)[: -2 if left_open else None])
            mask = []
            for message, text in zip(dialogue[len(dialogue) - len(kept) :], kept, strict=True):
                mask += [0, *[int(message["role"] == "assistant")] * (len(text) + 1), 0]
            masks.append([*mask, 0][: len(rows[-1])])
        if left_out:
            logger.warning(f"Left out of the prompt: {dict(left_out)}")
        return rows, masks
