import pytest
import torch
from on_devices import ERRORS, autocast, error, sent, waits
from peft import get_peft_model
from support import as_core, batch_of, build_model, flat_gradient
from tiny_backbones import build_flow_model, save_backbone
from trainers import ROWS, make_trainer, quiet_arguments

from dialoflow import FlowModelTrainer, lora_config
from dialoflow.training.flat import FlatTrainer, load_trainable_flat


@pytest.fixture
def settings(device, dtype):
    from accelerate.state import AcceleratorState

    if device.type == "cpu" and dtype == torch.float16:
        pytest.skip("Trainer scales no loss on a CPU")
    yield {"use_cpu": device.type == "cpu", "bf16": dtype == torch.bfloat16, "fp16": dtype == torch.float16}
    AcceleratorState._reset_state(reset_partial_state=True)


def weights(model):
    return torch.cat([weight.detach().cpu().flatten() for weight in model.parameters()])


def gain(trainer, loss="eval_generation_loss"):
    before = trainer.evaluate()[loss]
    trainer.train()
    return before - trainer.evaluate()[loss]


@pytest.mark.parametrize("config", [{}, {"objective": "paper"}, {"flow_width": 16, "tie_vocabulary_heads": True}])
@pytest.mark.parametrize("core", [False, True])
def test_losses_and_gradients_are_those_of_the_core_on_the_cpu(gpt2_folder, tokenizer, device, dtype, config, core):
    model, batch = build_model(gpt2_folder, **config), batch_of(tokenizer)
    plain, placed = as_core(model), (as_core(model) if core else model).to(device)
    with autocast(device, dtype):
        found = placed(**sent(batch, device))
    expected = plain(**batch)
    for name in ("loss", "logits", "contexts", "predicted_contexts"):
        assert error(found[name], expected[name]) < ERRORS[dtype], name
    assert error(flat_gradient(placed, found.loss), flat_gradient(plain, expected.loss)) < 2 * ERRORS[dtype]


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_run_resumes_where_it_stopped(gpt2_folder, tokenizer, tmp_path, settings, dtype, checkpointing):
    def train(resume):
        model = build_model(gpt2_folder, resid_pdrop=0.1, attn_pdrop=0.1)
        start, run = weights(model), {"max_steps": 12, "save_strategy": "steps", "save_steps": 8, "optim": "sgd"}
        run |= {"learning_rate": 0.1, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
        make_trainer(model, tokenizer, tmp_path, activation_checkpointing=checkpointing, **run | settings).train(resume)
        return weights(model) - start

    # A GPU sums some gradients in no fixed order.
    assert error(train(None), train(str(tmp_path / "checkpoint-8"))) < ERRORS[dtype] / 4


@pytest.mark.parametrize(("lora", "sampled_tokens"), [(False, 0), (False, 100), (True, 0)])
def test_a_model_learns(gpt2_folder, tokenizer, tmp_path, settings, lora, sampled_tokens):
    settings |= {"sampled_tokens": sampled_tokens}
    model = build_model(gpt2_folder)
    table = model.transformer.wte.weight.detach().clone()
    trained = get_peft_model(model, lora_config(model, r=4)) if lora else model
    assert gain(make_trainer(trained, tokenizer, tmp_path, max_steps=20, learning_rate=5e-3, **settings)) > 0.5
    assert torch.equal(model.transformer.wte.weight.cpu(), table) == lora


def test_the_flat_baseline_learns(gpt2_folder, tmp_path, settings):
    model, tokenizer = load_trainable_flat(gpt2_folder)
    args = quiet_arguments(tmp_path, max_steps=20, learning_rate=5e-3, **settings)
    assert gain(FlatTrainer(model, args, train_dataset=ROWS, eval_dataset=ROWS, processing_class=tokenizer)) > 0.5


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_a_head_learns(tmp_path, settings, kind):
    model = build_flow_model(save_backbone(tmp_path / kind, kind))
    args = quiet_arguments(tmp_path / "run", max_steps=20, learning_rate=2e-3, **settings)
    assert gain(FlowModelTrainer(model, args, train_dataset=ROWS, eval_dataset=ROWS), "eval_loss") > 0


def test_a_plain_pass_waits_once(placed, tokenizer, gpu, dtype):
    batch = sent(batch_of(tokenizer), gpu)
    with waits() as lines:
        with autocast(gpu, dtype):
            loss = placed.train()(**batch).loss
        loss.backward()
    assert len(lines) == 1, lines


def test_a_micro_batch_of_the_trainer_never_waits(gpt2_folder, tokenizer, tmp_path, gpu, settings):
    def waited(micro_batches):
        run = {"max_steps": 3, "per_device_train_batch_size": 1, "gradient_accumulation_steps": micro_batches}
        trainer = make_trainer(build_model(gpt2_folder), tokenizer, tmp_path, **run | settings)
        with waits() as lines:
            trainer.train()
        return sorted(lines)

    assert waited(5) == waited(1) != []
