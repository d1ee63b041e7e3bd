import runpy

import pytest
from peft import PeftModel
from safetensors.torch import load_file
from support import CLOSE, ROOT
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

FOLDER, CHECKPOINT = ROOT / "tests/core/released", ROOT / "tests/released/checkpoint"


@pytest.mark.parametrize("kind", ["checkpoint", "adapter"])
def test_weights_of_version_0_1_give_the_same_logits_losses_replies_and_digest(kind):
    model, report = AutoModel.from_pretrained(CHECKPOINT, output_loading_info=True)
    assert not any(report.values())
    model.generation_config.allow_repeats = True
    if kind == "adapter":
        model = PeftModel.from_pretrained(model, FOLDER / "adapter")
    found = runpy.run_path(FOLDER / "write_outputs.py")["outputs"](model, AutoTokenizer.from_pretrained(CHECKPOINT))
    stored = load_file(FOLDER / "outputs.safetensors")
    expected = {name.split("/")[1]: tensor for name, tensor in stored.items() if name.startswith(kind)}
    assert found.pop("digest") == expected.pop("digest")
    assert_close(found, expected, **CLOSE)
