"""CTranslate2 and llama.cpp on flat GPT-2, behind one interface: token ids in, token ids or logits out."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor
from transformers import GPT2LMHeadModel

Prompts = Sequence[Sequence[int]]


class CTranslate2:
    module = "ctranslate2"

    @staticmethod
    def convert(model: str, path: Path, precision: str) -> None:
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(model).convert(str(path), quantization=precision, force=True)

    def __init__(self, path: Path, tokenizer: Any) -> None:
        import ctranslate2

        self.generator = ctranslate2.Generator(str(path), intra_threads=torch.get_num_threads())
        self.tokenizer = tokenizer

    def generate(self, prompts: Prompts, max_new_tokens: int, **generation: Any) -> list[list[int]]:
        results = self.generator.generate_batch(
            [self.tokenizer.convert_ids_to_tokens(prompt) for prompt in prompts],
            include_prompt_in_result=False,
            min_length=max_new_tokens,
            max_length=max_new_tokens,
            beam_size=generation.get("num_beams", 1),
            sampling_topk=generation.get("top_k", 1),
            sampling_topp=generation.get("top_p", 1),
            sampling_temperature=generation.get("temperature", 1),
        )
        return [result.sequences_ids[0] for result in results]

    def logits(self, ids: Sequence[int]) -> Tensor:
        return torch.from_numpy(numpy.array(self.generator.forward_batch([ids]))[0])


class LlamaCpp:
    """Through its C interface, which batches prompts; the `Llama` class does not.

    It has no beam search. It is timed on as many greedy sequences, which share their prompt: less work than a search.
    """

    module = "llama_cpp"

    @staticmethod
    def convert(model: str, path: Path, precision: str) -> None:
        import llama_cpp

        _write_gguf(GPT2LMHeadModel.from_pretrained(model), exact := path.with_suffix(".f32"))
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{precision}")
        _silence(llama_cpp)
        if llama_cpp.llama_model_quantize(bytes(exact), bytes(path), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not quantise {model}.")
        exact.unlink()

    def __init__(self, path: Path, tokenizer: Any) -> None:
        import llama_cpp

        self.api: Any = llama_cpp
        _silence(llama_cpp)
        llama_cpp.llama_backend_init()
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        self.tokenizer, self.vocabulary = tokenizer, len(tokenizer)
        self.shape: tuple[int, int, int] | None = None
        self.unified, self.flash = False, 0

    def generate(self, prompts: Prompts, max_new_tokens: int, **generation: Any) -> list[list[int]]:
        api, beams = self.api, generation.get("num_beams", 1)
        self._start(len(prompts), beams, max(map(len, prompts)), max_new_tokens)
        tokens = [
            (token, at, row * beams, at == len(prompt) - 1)
            for row, prompt in enumerate(prompts)
            for at, token in enumerate(prompt)
        ]
        self._decode(tokens)
        places = [place for place, token in enumerate(tokens) if token[3] for _ in range(beams)]
        for row in range(len(places)):
            if row % beams:
                api.llama_memory_seq_cp(api.llama_get_memory(self.context), row - row % beams, row, -1, -1)

        sampler = api.llama_sampler_chain_init(api.llama_sampler_chain_default_params())
        if generation["do_sample"]:
            api.llama_sampler_chain_add(sampler, api.llama_sampler_init_top_k(generation["top_k"]))
            api.llama_sampler_chain_add(sampler, api.llama_sampler_init_temp(generation["temperature"]))
            api.llama_sampler_chain_add(sampler, api.llama_sampler_init_top_p(generation["top_p"], 1))
            api.llama_sampler_chain_add(sampler, api.llama_sampler_init_dist(0))
        replies: list[list[int]] = [[] for _ in places]
        for step in range(max_new_tokens):
            if step:
                starts = (len(prompts[row // beams]) for row in range(len(replies)))
                self._decode([(replies[row][-1], start + step - 1, row, True) for row, start in enumerate(starts)])
            for row, reply in enumerate(replies):
                place = row if step else places[row]
                if generation["do_sample"]:
                    reply.append(api.llama_sampler_sample(sampler, self.context, place))
                else:
                    reply.append(int(self._logits(place).argmax()))
        api.llama_sampler_free(sampler)
        return replies[::beams]

    def logits(self, ids: Sequence[int]) -> Tensor:
        self._start(1, 1, self.api.llama_model_n_ctx_train(self.model), 0)
        self._decode([(token, at, 0, True) for at, token in enumerate(ids)])
        return torch.from_numpy(numpy.stack([self._logits(place) for place in range(len(ids))]))

    def _start(self, prompts: int, beams: int, length: int, new_tokens: int) -> None:
        """Empty the cache. A context is kept while the batches keep their shape, so the best time leaves it out."""
        api = self.api
        if self.shape != (shape := (prompts, beams, length + new_tokens)):
            if self.shape:
                api.llama_free(self.context)
                api.llama_batch_free(self.batch)
            settings = api.llama_context_default_params()
            settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
            settings.n_seq_max, settings.n_batch = prompts * beams, prompts * max(length, beams, 256)
            settings.kv_unified, settings.flash_attn_type = self.unified, self.flash
            settings.n_ctx = prompts * (length + beams * new_tokens if self.unified else beams * (length + new_tokens))
            self.context: Any = api.llama_init_from_model(self.model, settings)
            self.batch: Any = api.llama_batch_init(settings.n_batch, 0, 1)
            self.shape = shape
        api.llama_memory_clear(api.llama_get_memory(self.context), False)

    def _decode(self, tokens: Sequence[tuple[int, int, int, bool]]) -> None:
        """Each token comes with its position, its sequence, and whether its logits are wanted."""
        batch = self.batch
        batch.n_tokens = len(tokens)
        for at, token in enumerate(tokens):
            batch.token[at], batch.pos[at], batch.seq_id[at][0], batch.logits[at] = token
            batch.n_seq_id[at] = 1
        if code := self.api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode gave {code}.")

    def _logits(self, place: int) -> numpy.ndarray:
        return numpy.ctypeslib.as_array(self.api.llama_get_logits_ith(self.context, place), (self.vocabulary,))


ENGINES: dict[str, tuple[type[CTranslate2 | LlamaCpp], str]] = {
    "CTranslate2 int8": (CTranslate2, "int8"),
    "llama.cpp Q8_0": (LlamaCpp, "Q8_0"),
    "llama.cpp Q4_0": (LlamaCpp, "Q4_0"),
}


def _silence(api: Any) -> None:
    api._logger.set_verbose(False)


def _write_gguf(model: GPT2LMHeadModel, path: Path) -> None:
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(config.n_inner or 4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("none")  # All contenders use transformers' tokenizer.
    writer.add_vocab_size(config.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layer)
    for name, weight in model.named_parameters():
        rows = weight.T if ".c_" in name and weight.ndim == 2 else weight
        writer.add_tensor(str(names.get_name(name, (".weight", ".bias"))), rows.detach().contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
