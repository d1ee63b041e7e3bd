import copy

import pytest
import torch
from support import DIALOGUES


@pytest.fixture(scope="session")
def terse(model, tokenizer):
    """Its replies end after uneven numbers of tokens."""
    terse = copy.deepcopy(model)
    with torch.no_grad():
        logits = model(**tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt")).logits[0]
        terse.influence_head.bias[tokenizer.eos_token_id] += (
            logits.amax(1) - logits[:, tokenizer.eos_token_id]
        ).median()
    return terse
