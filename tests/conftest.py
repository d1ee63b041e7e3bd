import argparse
import json
import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import DIALOGUES, as_core, build_model

import dialoflow
from dialoflow_cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# torch is imported only by the tests that need it, and reads this then.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def gpt2_folder(tmp_path_factory):
    """A tiny GPT-2 with a vocabulary of its own, whose end token is not GPT-2's id."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import GPT2Config, GPT2LMHeadModel, TokenizersBackend

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=420, special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([text for dialogue in DIALOGUES for text in dialogue], trainer)
    folder = tmp_path_factory.mktemp("gpt2")
    TokenizersBackend(tokenizer_object=backend, eos_token="<|endoftext|>").save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"n_positions": 128, "n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.1}
    dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = GPT2Config(vocab_size=backend.get_vocab_size(), bos_token_id=0, eos_token_id=0, **shape, **dropout)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tokenizer(gpt2_folder):
    return dialoflow.DialoFlowTokenizer.from_gpt2(gpt2_folder)


@pytest.fixture(scope="session")
def model(gpt2_folder):
    """Shared between tests, so it must not be changed."""
    return build_model(gpt2_folder, flow_checks={"swap_rate": 0.8, "swap_rate_low": 0.7, "swap_pairs": 100})


@pytest.fixture(scope="session", params=["installed", "core"])
def either(model, request):
    """The model with the package's fast paths, and then without them."""
    return model if request.param == "installed" else as_core(model)


@pytest.fixture(scope="session")
def checkpoint(model, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("DIALOFLOW_TEST_DATA"):
        pytest.skip("DIALOFLOW_TEST_DATA is not set")
    return Path(os.environ["DIALOFLOW_TEST_DATA"])


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def command(capsys):
    """Run the command line in this process, check its exit code, and give what it printed."""

    def run(*words, code=0):
        capsys.readouterr()
        status = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def original(model, gpt2_folder):
    """Tensors under the authors' names, and a tokenizer whose added tokens are in another order than theirs."""
    import torch

    bpe = json.loads(Path(gpt2_folder, "tokenizer.json").read_text())["model"]
    added = {
        token: len(bpe["vocab"]) + index
        for index, token in enumerate(["<pad>", "<empty>", "<speaker2>", "<speaker1>", "<info>", "<eos>", "<bos>"])
    }
    tokenizer = argparse.Namespace(
        encoder=bpe["vocab"],
        bpe_ranks={tuple(pair): n for n, pair in enumerate(bpe["merges"])},
        added_tokens_encoder=added,
    )
    tensors = {
        name.replace("transformer.", "speak_model.").replace("flow.", "planing_model."): tensor.clone()
        for name, tensor in model.state_dict().items()
        if name.startswith(("transformer", "flow")) and "segment" not in name
    }
    rows, generator = len(bpe["vocab"]) + 7, torch.Generator().manual_seed(0)
    for name, width in (("speak_model.wte", 32), ("bow_head", 32), ("lm_head", 64)):
        tensors[f"{name}.weight"] = torch.randn(rows, width, generator=generator)
    return tensors, tokenizer
