import copy
import io
from pathlib import Path

import torch
from huggingface_hub import ModelCard
from peft import get_peft_model
from support import DIALOGUES, ROOT, WITHOUT_THE_PACKAGE, batch_of, json_lines, run_python
from torch.testing import assert_close

from dialoflow import DialoFlowForConversation, FlowScorer, generate_replies, load_for_replies, lora_config
from dialoflow.models.replier import load_replier
from recipes.replier.packing import pack


def test_packed_additions_give_the_model_that_was_trained(gpt2_folder, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    torch.manual_seed(0)
    model = DialoFlowForConversation.from_gpt2(gpt2_folder, tie_vocabulary_heads=True, flow_width=16)
    adapted = get_peft_model(model, lora_config(model, r=2, lora_alpha=6))
    adapted.train()(**batch_of(tokenizer))  # This moves the contexts' statistics.
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    expected = copy.deepcopy(adapted).merge_and_unload().state_dict()
    pack(adapted, gpt2_folder, None, tmp_path / "packed")
    loaded, own_tokenizer = load_replier(tmp_path / "packed")
    assert_close(loaded.state_dict(), expected, atol=1e-3, rtol=1e-3)
    assert loaded.context_norm.updates == 1 and not loaded.config.fresh_heads
    assert own_tokenizer.apply_chat_template(DIALOGUES) == tokenizer.apply_chat_template(DIALOGUES)


def test_the_shipped_layers_are_trained_ones():
    model, _ = load_replier()
    start_at_zero = (model.influence_head.weight, model.bow_head.bias, model.transformer.segment_embedding.weight)
    assert model.context_norm.updates > 0 and all(tensor.any() for tensor in start_at_zero)


def test_all_shipped_weights_are_under_20_mb():
    files = [path for path in (ROOT / "dialoflow").rglob("*") if path.suffix in (".safetensors", ".npz")]
    assert len(files) == 4 and sum(path.stat().st_size for path in files) < 20_000_000


def test_the_shipped_model_needs_no_argument_and_follows_a_topic(command, write, monkeypatch):
    histories = [["What did you do today?"], ["Any plans for the weekend?"]]
    settings = ("--seed", 0, "--max-new-tokens", 24, "--dtype", "float32")  # In bf16 the seed draws other replies.
    printed = command("generate", write("a.jsonl", histories), "--steer", "pizza", *settings)
    assert ["pizza" in row["reply"].lower() for row in json_lines(printed.out)] == [True, True]
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello!"))
    assert command("chat", "--greedy").out.split("bot: ")[1].strip()


def test_the_export_is_an_ordinary_validated_checkpoint(command, tmp_path):
    folder = Path(command("export", tmp_path / "chat").out.strip())
    [expected] = generate_replies(*load_for_replies(dtype="float32"), [["Hello!"]], do_sample=False, max_new_tokens=8)
    script = f"""{WITHOUT_THE_PACKAGE}
from transformers import pipeline
chat = pipeline("text-generation", model={str(folder)!r}, trust_remote_code=True)
[answer] = chat([{{"role": "user", "content": "Hello!"}}], do_sample=False, max_new_tokens=8)
print(answer["generated_text"][-1]["content"])
"""
    assert run_python("-c", script, HF_MODULES_CACHE=str(tmp_path / "modules")).strip() == expected
    fitting, other = FlowScorer.from_pretrained(folder).score(
        [["Do you have any pets?", reply] for reply in ("Yes, I have two dogs.", "The train leaves at six.")]
    )
    assert fitting["flow_score"] < other["flow_score"]
    assert ModelCard.load(folder / "README.md").data.license == "mit"
    assert "not an empty folder" in command("export", folder, code=2).err
