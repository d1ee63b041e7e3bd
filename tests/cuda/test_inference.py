from pathlib import Path

import pytest
import torch
from on_devices import ERRORS, autocast, error, sent, waits
from support import DIALOGUES, as_core, as_messages, batch_of, prompts
from tiny_backbones import build_flow_model, save_backbone
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile

from dialoflow import FlowScorer, generate_replies, load_for_replies


@pytest.fixture(scope="module", params=["dialoflow", "bert", "llama"])
def scorer_folder(request, checkpoint, tmp_path_factory):
    if request.param == "dialoflow":
        return checkpoint
    folder = tmp_path_factory.mktemp(request.param)
    build_flow_model(save_backbone(folder / "backbone", request.param), device="cpu").save_pretrained(folder / "head")
    return folder / "head"


def similarities(scorer):
    return [value for result in scorer.score(DIALOGUES) for value in result["similarities"]]


@pytest.mark.parametrize("beams", [1, 3])
def test_searches_find_the_replies_of_the_core_on_the_cpu(model, placed, tokenizer, beams):
    options = {"num_beams": beams, "do_sample": False, "max_new_tokens": 10}
    expected = generate_replies(as_core(model), tokenizer, DIALOGUES, **options)
    assert generate_replies(placed, tokenizer, DIALOGUES, **options) == expected
    assert generate_replies(as_core(model).to(placed.device), tokenizer, DIALOGUES, **options) == expected


def test_the_shared_cache_changes_no_sample(placed, tokenizer, device):
    options, results = {"do_sample": True, "num_return_sequences": 3, "max_new_tokens": 10}, []
    for use_cache in (True, False):
        torch.manual_seed(0)
        results.append(placed.generate(**prompts(tokenizer, DIALOGUES).to(device), use_cache=use_cache, **options))
    assert results[0].tolist() == results[1].tolist()


@pytest.mark.parametrize("beams", [1, 3])
def test_each_step_of_a_loaded_model_has_the_scores_of_a_whole_pass(model, checkpoint, device, dtype, beams):
    loaded, tokenizer = load_for_replies(checkpoint, dtype, device)
    batch, steps = prompts(tokenizer, DIALOGUES), []

    def watch(module, args, kwargs, output):
        steps.append(output.logits[:, -1].float().cpu())

    with loaded.register_forward_hook(watch, with_kwargs=True):
        options = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False, "num_beams": beams}
        sequences = loaded.generate(**sent(batch, device), **options).cpu()
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, 6), value=1)
    whole = model(sequences, mask).logits[:, -7:-1, :400].log_softmax(-1)
    assert len(steps) == 6
    for step, found in enumerate(steps):
        beam_scores = found[:, :400].log_softmax(-1).unflatten(0, (-1, beams))
        nearest = (beam_scores - whole[:, step, None]).norm(dim=-1).argmin(1)  # The beam that was to win.
        assert error(beam_scores[range(len(nearest)), nearest], whole[:, step]) < ERRORS[dtype] / 4


@pytest.mark.parametrize("options", [{"do_sample": False}, {"do_sample": True}, {"num_beams": 3}])
def test_only_the_stock_loop_waits_at_each_step(placed, tokenizer, gpu, options):
    def waited(steps):
        settings = {"min_new_tokens": steps, "max_new_tokens": steps, "allow_repeats": False} | options
        batch = prompts(tokenizer, DIALOGUES).to(gpu)
        with waits() as lines:
            placed.generate(**batch, **settings)
        return sorted(line for line in lines if "transformers" not in Path(line).parts)

    waited(3)
    assert waited(8) == waited(3)


def test_scores_are_those_of_the_cpu(scorer_folder, device, dtype):
    scorer = FlowScorer.from_pretrained(scorer_folder, dtype=dtype, device=device)
    expected = similarities(FlowScorer.from_pretrained(scorer_folder, dtype="float32", device="cpu"))
    assert error(similarities(scorer), expected) < ERRORS[dtype]
    follower = scorer.reader.follow(scorer.left_out)
    followed = [follower.add(turn).similarities[0] for turn in as_messages(DIALOGUES[0])]
    assert error(followed, expected[: len(followed)]) < ERRORS[dtype]


@pytest.fixture
def runs_cudnn(gpu):
    """Tells whether some work used cuDNN's attention, which is made SDPA's first choice."""

    def check(work):
        with profile(activities=[ProfilerActivity.CPU]) as profiler:
            work()
        assert torch.backends.cuda.cudnn_sdp_enabled()
        return any("cudnn_attention" in event.name for event in profiler.events())

    order = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    states = torch.zeros(1, 2, 9, 16, dtype=torch.float16, device=gpu)
    with sdpa_kernel(order, set_priority=True):
        if not check(lambda: torch.nn.functional.scaled_dot_product_attention(states, states, states)):
            pytest.skip("cuDNN has no attention for this GPU")
        yield check


def test_training_never_runs_cudnn(placed, tokenizer, gpu, runs_cudnn):
    with autocast(gpu, torch.float16):
        assert not runs_cudnn(lambda: placed.train()(**sent(batch_of(tokenizer), gpu)).loss.backward())


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"return_dict_in_generate": True}])
def test_decoding_never_runs_cudnn(checkpoint, gpu, runs_cudnn, options):
    loaded, tokenizer = load_for_replies(checkpoint, torch.float16, gpu)
    assert not runs_cudnn(lambda: loaded.generate(**prompts(tokenizer, DIALOGUES).to(gpu), max_new_tokens=3, **options))


def test_scoring_never_runs_cudnn(scorer_folder, gpu, runs_cudnn):
    scorer = FlowScorer.from_pretrained(scorer_folder, dtype=torch.float16, device=gpu)
    assert not runs_cudnn(lambda: scorer.score(DIALOGUES))
    assert not runs_cudnn(lambda: list(map(scorer.reader.follow(scorer.left_out).add, as_messages(DIALOGUES[0]))))
