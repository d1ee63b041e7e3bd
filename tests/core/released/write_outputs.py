"""Commit b3c7754 wrote `adapter/` and `outputs.safetensors` with this script, run in this folder.

There, `weights_digest` was imported from `dialoflow.pretrained`.
"""

import torch
from peft import get_peft_model
from safetensors.torch import save_file

import dialoflow
from dialoflow.models.loading import weights_digest

DIALOGUES = [["Tea?", "Yes.", "Milk?", "No."], ["I lost my keys.", "Where did you see them last?", "In the kitchen."]]


def outputs(model, tokenizer):
    rows = [{"messages": dialogue, "swaps": [(2, "Hello")]} for dialogue in DIALOGUES]
    prompts = tokenizer.apply_chat_template(DIALOGUES, add_generation_prompt=True, padding=True, return_tensors="pt")
    learned = model(**dialoflow.DialoFlowCollator(tokenizer)(rows))
    found = {name: tensor for name, tensor in learned.items() if name != "logits"}
    found["logits"] = model(**prompts).logits[:, -3:]
    for name, options in {"greedy": {"do_sample": False}, "beams": {"num_beams": 3}, "sampled": {}}.items():
        torch.manual_seed(0)
        found[name] = model.generate(**prompts, max_new_tokens=8, **options)
    found["digest"] = torch.tensor(int(weights_digest(model), 16))
    return {name: tensor.detach().contiguous() for name, tensor in found.items()}


if __name__ == "__main__":
    model = dialoflow.DialoFlowForConversation.from_pretrained("../../released/checkpoint")
    tokenizer = dialoflow.DialoFlowTokenizer.from_pretrained("../../released/checkpoint")
    tensors = {f"checkpoint/{name}": tensor for name, tensor in outputs(model, tokenizer).items()}
    model = get_peft_model(model, dialoflow.lora_config(model, r=2)).eval()
    for name, tensor in model.state_dict().items():
        if ("lora_" in name or "modules_to_save" in name) and tensor.is_floating_point():
            tensor += 0.05 * torch.randn_like(tensor)
    model.save_pretrained("adapter")
    tensors |= {f"adapter/{name}": tensor for name, tensor in outputs(model, tokenizer).items()}
    save_file(tensors, "outputs.safetensors")
