import copy
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import dialoflow

ROOT = Path(__file__).parent.parent
DIALOGUES = [
    ["Is the ferry running today?", "Only until noon.", "Then I will hurry.", "Take the north road."],
    ["Hello", "Hello there, what can I do for you?"],
    ["I lost my keys.", "Where did you see them last?", "In the kitchen.", "Look under the bread.", "Found them!"],
    ["Tea?", "Yes.", "Milk?", "No.", "Sugar?", "Two, please.", "Here you are."],
    ["What a long day it has been at the harbour."],
    ["Did you water the plants?", "This morning.", "And the cat?", "I did not water the cat."],
]
SWAPS = [[(1, "No."), (3, "Look under the bread.")], [], [(2, "Tea?"), (2, "Only until noon.")], [(6, "Hello")], [], []]
CLOSE = {"atol": 2e-5, "rtol": 2e-4}


def build_model(gpt2_folder, **config):
    """A model in which no weight is zero, so that every term shows in the result."""
    import torch

    torch.manual_seed(1)
    defaults = {"generator_input_scale": 0.5, "tie_vocabulary_heads": False}
    model = dialoflow.DialoFlowForConversation.from_gpt2(gpt2_folder, **defaults | config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        if model.context_norm is not None:
            model.context_norm.mean.normal_(std=0.3)
            model.context_norm.variance.uniform_(0.5, 2)
    model.generation_config.allow_repeats = True  # The references follow the paper's equations alone.
    return model


def as_core(model):
    """The same weights in the plain class that travels with a checkpoint."""
    from modeling_dialoflow import DialoFlowForConversation

    core = DialoFlowForConversation(copy.deepcopy(model.config))
    core.load_state_dict(model.state_dict())
    core.generation_config = copy.deepcopy(model.generation_config)
    return core.eval()


def prompts(tokenizer, dialogues):
    return tokenizer.apply_chat_template(dialogues, add_generation_prompt=True, padding=True, return_tensors="pt")


def batch_of(tokenizer, dialogues=DIALOGUES, swaps=SWAPS):
    rows = [{"messages": dialogue, "swaps": chosen} for dialogue, chosen in zip(dialogues, swaps, strict=True)]
    return dialoflow.DialoFlowCollator(tokenizer)(rows)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters() if parameter.grad is not None}


def flat_gradient(model, loss):
    import torch

    return torch.cat([part.flatten() for part in gradients(model, loss).values()])


def random_dialogues(count, seed=0):
    generator = random.Random(seed)
    words = sorted({word for dialogue in DIALOGUES for text in dialogue for word in text.split()})
    return [
        [" ".join(generator.choices(words, k=generator.randint(1, 5))) for _ in range(generator.randint(2, 6))]
        for _ in range(count)
    ]


def as_messages(dialogue):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(dialogue)]


def as_rows(dialogues):
    return [{"messages": as_messages(dialogue)} for dialogue in dialogues]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def environment(**changes):
    return os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "OMP_NUM_THREADS": "1"} | changes


def run_python(*words, cwd=None, **variables):
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, env=environment(**variables), cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def two_ranks(*words):
    return run_python(
        "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", *words
    )


# Put before a script, this makes the package as absent as on a machine without it.
WITHOUT_THE_PACKAGE = f"""
import sys
for name in {["dialoflow", *(path.stem for path in ROOT.glob("*_dialoflow.py"))]}:
    sys.modules[name] = None
"""
