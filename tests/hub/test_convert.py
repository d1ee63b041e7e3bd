import os
from collections import Counter

import pytest
import torch
from authors_pickle import save_pickle
from safetensors.torch import load_file, save_file
from support import DIALOGUES, json_lines
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

from dialoflow import FlowScorer
from dialoflow.hub.convert import convert
from dialoflow.scoring.protocols import authors_cut


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_converts_and_its_callables_never_run(command, original, tmp_path, zipped, write):
    tensors, tokenizer = original
    save_pickle(tensors, tmp_path / "model.bin", 2, tokenizer, extra=Trap(tmp_path / "ran"), zipped=zipped)
    command("convert", tmp_path / "model.bin", tmp_path / "out")
    assert not (tmp_path / "ran").exists()
    model = AutoModel.from_pretrained(tmp_path / "out")
    assert_close(torch.cat([model.influence_head.weight, model.lm_head.weight], 1), tensors["lm_head.weight"])
    assert (model.config.n_head, model.config.context_token_id) == (2, tokenizer.added_tokens_encoder["<empty>"])
    assert FlowScorer.from_pretrained(tmp_path / "out").score(DIALOGUES)[0]["flow_score"] > 1
    flags = ("--train_file", write("a.jsonl", DIALOGUES), "--output_dir", tmp_path / "tuned", "--max_steps", 2)
    command("train", "--model_name_or_path", tmp_path / "out", *flags)
    assert not torch.equal(AutoModel.from_pretrained(tmp_path / "tuned").bow_head.weight, model.bow_head.weight)


def test_a_wrong_file_leaves_no_folder(command, original, gpt2_folder, tmp_path, write):
    tensors, tokenizer = original
    save_pickle(tensors, tmp_path / "whole.bin", 2, tokenizer)
    save_pickle(tensors, tmp_path / "old.bin", 2, tokenizer, zipped=False)
    save_pickle({name: t for name, t in tensors.items() if "h.1.ln_2" not in name}, tmp_path / "part.bin", 2, tokenizer)
    save_file(tensors, tmp_path / "bare.safetensors")
    cut = [
        write(f"cut-{name}", (tmp_path / name).read_bytes()[:-999])
        for name in ("whole.bin", "old.bin", "bare.safetensors")
    ]
    for source, cause in (
        *((path, "cut short") for path in cut),
        (write("page.bin", "<html>Quota exceeded</html>"), "neither"),
        (f"{gpt2_folder}/model.safetensors", "not the authors'"),
        (tmp_path / "part.bin", "h.1.ln_2.weight is missing"),
        (tmp_path / "bare.safetensors", "--num-heads"),
    ):
        error = command("convert", source, tmp_path / "new/out", "--vocabulary", gpt2_folder, code=2).err
        assert str(source) in error and cause in error
        assert not list((tmp_path / "new").iterdir())


@pytest.mark.parametrize("pickled", [False, True])
def test_the_authors_own_results(command, shared, tmp_path, write, pickled):
    source = shared / "cases/authors_checkpoint/weights.safetensors"
    if pickled:
        save_pickle(load_file(source), source := tmp_path / "model.bin", 2)
    convert(source, tmp_path / "out", num_heads=None if pickled else 2)
    cases = json_lines((shared / "cases/authors_checkpoint/expected.jsonl").read_text())
    dialogues = [case["dialogue"] for case in cases]
    scorer = FlowScorer.from_pretrained(tmp_path / "out", protocol="authors")
    cut = (authors_cut(scorer.tokenizer.encode_texts(lines), scorer.model.config, Counter()) for lines in dialogues)
    assert list(map(scorer.tokenizer.join, cut)) == [case["input_ids"] for case in cases]
    transcripts = [
        {"context": "".join(f"{('User', 'System')[n % 2]}: {text}\n" for n, text in enumerate(d))} for d in dialogues
    ]
    printed = [
        command("score", tmp_path / "out", write("a.jsonl", rows), "--protocol", "authors").out
        for rows in (dialogues, transcripts)
    ]
    for results in (scorer.score(dialogues), *map(json_lines, printed)):
        for case, result in zip(cases, results, strict=True):
            assert result["similarities"] == pytest.approx(case["similarities"], abs=1e-4)
            assert result["flow_score"] == pytest.approx(case["flow_score"], abs=1e-4)

    model, tokenizer = AutoModel.from_pretrained(tmp_path / "out"), AutoTokenizer.from_pretrained(tmp_path / "out")
    for case in (case for case in cases if "greedy_reply_ids" in case):
        prompt = {"input_ids": torch.tensor([tokenizer.join(tokenizer.encode_texts(case["dialogue"]), prompt=True)])}
        if all(case["dialogue"]):  # The chat template drops an empty turn, which the authors keep.
            templated = tokenizer.apply_chat_template(case["dialogue"], add_generation_prompt=True)
            assert templated.input_ids[:-1] == case["input_ids"]
        top = model(**prompt).logits[0, -1].topk(5)
        assert top.indices.tolist() == case["next_token_top5"]["ids"]
        assert top.values.tolist() == pytest.approx(case["next_token_top5"]["logits"], abs=1e-4)
        assert (
            model.generate(**prompt, do_sample=False, max_new_tokens=12, allow_repeats=True)[0].tolist()[-12:]
            == case["greedy_reply_ids"]
        )
