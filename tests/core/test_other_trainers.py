"""With trainers that are not ours, every tensor trains, or the run is refused with the cause."""

import copy

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from support import DIALOGUES, as_core, as_rows, batch_of, build_model
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, DataCollatorForSeq2Seq, Trainer, TrainingArguments

from dialoflow import DialoFlowCollator, DialoFlowForConversation, lora_config

RUN = {"max_steps": 3, "learning_rate": 0.01, "use_cpu": True, "bf16": False, "save_strategy": "no"}
PLAIN_LORA = {"task_type": "CAUSAL_LM", "target_modules": ["c_attn"], "fan_in_fan_out": True}


@pytest.fixture
def fresh(gpt2_folder):
    return DialoFlowForConversation.from_gpt2(gpt2_folder)


@pytest.fixture
def stock(tokenizer, tmp_path):
    def trainer(model, **settings):
        args = TrainingArguments(tmp_path / "run", remove_unused_columns=False, **RUN, **settings)
        return Trainer(model, args, DialoFlowCollator(tokenizer), as_rows(DIALOGUES))

    return trainer


def unmoved(trainer):
    """Train, and name the trainable tensors that stayed as they were."""
    trainable = {name: tensor for name, tensor in trainer.model.named_parameters() if tensor.requires_grad}
    before = copy.deepcopy(trainable)
    trainer.train()
    return [name for name, tensor in trainable.items() if torch.equal(tensor, before[name])]


@pytest.mark.parametrize(
    "form", [lambda model: model, as_core, lambda model: get_peft_model(model, lora_config(model))]
)
def test_the_stock_trainer_moves_every_tensor(fresh, stock, form):
    model = form(fresh)
    assert unmoved(stock(model)) == [] and model.context_norm.updates == 3


def test_the_stock_trainer_takes_a_stock_collator_and_predicts_logits(fresh, tokenizer, tmp_path):
    rows = [{"input_ids": ids, "labels": ids} for ids in tokenizer.apply_chat_template(DIALOGUES).input_ids]
    trainer = Trainer(fresh, TrainingArguments(tmp_path, **RUN), DataCollatorForSeq2Seq(tokenizer), rows)
    assert unmoved(trainer) == []
    predicted = trainer.predict(rows)
    assert predicted.predictions.shape == (*predicted.label_ids.shape, fresh.config.vocab_size)


@pytest.mark.parametrize("adapter", [False, True])
def test_trl_is_refused_before_a_step(fresh, tokenizer, tmp_path, adapter):
    from trl import SFTConfig, SFTTrainer

    options = {"processing_class": copy.deepcopy(tokenizer), "peft_config": lora_config(fresh) if adapter else None}
    trainer = SFTTrainer(
        fresh, SFTConfig(tmp_path, **RUN), train_dataset=Dataset.from_list(as_rows(DIALOGUES)), **options
    )
    with pytest.raises(ValueError, match="as TRL's trainers do.*would stay untrained"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_a_loss_on_the_logits_alone_is_refused_unless_the_idle_head_is_frozen(fresh, stock):
    with pytest.raises(ValueError, match="label smoothing"):
        stock(fresh, label_smoothing_factor=0.1).train()
    fresh.bow_head.requires_grad_(False)
    assert unmoved(stock(fresh, label_smoothing_factor=0.1)) == []


@pytest.mark.parametrize("saved", [None, ["flow", "influence_head", "bow_head"]])
def test_an_adapter_that_leaves_new_layers_out_is_refused(fresh, stock, saved):
    with pytest.raises(ValueError, match="untrained or unsaved"):
        stock(get_peft_model(fresh, LoraConfig(**PLAIN_LORA, modules_to_save=saved))).train()


@pytest.mark.parametrize("whole", [False, True])
def test_an_adapter_reloads_with_its_numbers_and_without_its_bases_checks(model, tokenizer, stock, tmp_path, whole):
    base = copy.deepcopy(model)
    base.config.fresh_heads = False
    base.save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    assert base.config.flow_checks == model.config.flow_checks
    adapted = get_peft_model(base, lora_config(base) if whole else LoraConfig(**PLAIN_LORA))
    stock(adapted).train()
    adapted.save_pretrained(tmp_path / "adapter")

    wrapped = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tmp_path / "base"), tmp_path / "adapter")
    wrapped.merge_and_unload().save_pretrained(tmp_path / "merged")
    for folder in ("merged", "adapter"):
        loaded, batch = AutoModelForCausalLM.from_pretrained(tmp_path / folder), batch_of(tokenizer)
        assert loaded.config.flow_checks is None
        assert_close(loaded(**batch).loss, adapted.eval()(**batch).loss, atol=1e-4, rtol=0)


def test_an_adapter_on_a_new_model_reloads_onto_another_from_that_gpt2(fresh, gpt2_folder, tokenizer, stock, tmp_path):
    adapted, batch = get_peft_model(fresh, lora_config(fresh)), batch_of(tokenizer)
    stock(adapted).train()
    adapted.save_pretrained(tmp_path / "adapter")
    loaded = PeftModel.from_pretrained(DialoFlowForConversation.from_gpt2(gpt2_folder), tmp_path / "adapter")
    assert_close(loaded(**batch).loss, adapted.eval()(**batch).loss)
    assert not loaded.config.fresh_heads


def test_other_weights_are_not_covered_by_the_checks(model, gpt2_folder):
    changed = copy.deepcopy(model)
    changed.load_state_dict(build_model(gpt2_folder).state_dict())
    assert changed.config.flow_checks is None


def test_a_trained_word_prior_is_never_set_again(fresh, stock):
    stock(fresh).train()
    trained = fresh.bow_head.bias.detach().clone()
    assert not fresh.config.fresh_heads
    fresh.set_word_prior(torch.ones(fresh.config.vocab_size))
    assert torch.equal(fresh.bow_head.bias, trained)
