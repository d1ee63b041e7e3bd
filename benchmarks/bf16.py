"""What bf16 does to replies, scores and gradients, on DailyDialog's validation dialogues. It times nothing."""

from argparse import Namespace
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.measure import Table, apart, save_model
from benchmarks.predictions import agreement, predictions, validation_rows
from dialoflow import DialoFlowCollator, FlowScorer, load_for_replies
from dialoflow.runtime.hardware import has_fast_bf16
from dialoflow.scoring.baselines import LanguageModelScorer

_GRADIENT_DIALOGUES = 8
_aten = torch.ops.aten
_PRODUCTS = {_aten.mm, _aten.addmm, _aten.addmm_, _aten.bmm, _aten.baddbmm}


class RoundedProducts(TorchDispatchMode):
    """bf16 products as hardware takes them: summed in fp32, then rounded. torch's own emulation would take hours."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), function.overloadpacket
        if name not in _PRODUCTS or args[0].dtype != torch.bfloat16:
            return function(*args, **kwargs)
        target = args[0] if name is _aten.addmm_ else kwargs.pop("out", None)
        product = name(*(part.float() for part in args), **kwargs)
        return product.bfloat16() if target is None else target.copy_(product)


def _replies(path: str, rows: list[Any]) -> list[list[str]]:
    model, tokenizer = load_for_replies(path, "float32")
    exact = predictions(model, tokenizer, rows)
    ours = agreement(exact, predictions(*load_for_replies(path, "bfloat16"), rows))
    plain = agreement(exact, predictions(model.bfloat16(), tokenizer, rows))
    return [
        ["replies: same likeliest token", ours.same_token],
        ["the same, after a plain cast", plain.same_token],
        ["replies: perplexity", f"{ours.rounded_perplexity} against {ours.exact_perplexity}"],
    ]


def _score_error(name: str, scorers: list[Any], rows: list[Any]) -> list[str]:
    exact, rounded = (torch.tensor([result[name] for result in scorer.score(rows)]) for scorer in scorers)
    return [f"{name}: mean error over the dialogues' deviation", f"{(rounded - exact).abs().mean() / exact.std():.1%}"]


def _gradient_error(path: str, rows: list[Any]) -> list[str]:
    model, tokenizer = load_for_replies(path, "float32")
    batch = {name: part.to(model.device) for name, part in DialoFlowCollator(tokenizer)(rows).items()}
    if model.config.fresh_heads:  # One pass gathers the contexts' statistics, of which there are none yet.
        model.train()(**batch)

    def gradients(narrow: bool) -> tuple[Tensor, ...]:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=narrow):
            loss = model.eval()(**batch).loss
        return torch.autograd.grad(loss, list(model.parameters()))

    pairs = zip(gradients(False), gradients(True), strict=True)
    errors = torch.stack([(rounded - exact).norm() / exact.norm() for exact, rounded in pairs if exact.any()])
    return ["gradient: error of the median and the worst tensor", f"{errors.median():.1%}, {errors.max():.1%}"]


def _compare(args: Namespace) -> Table:
    torch.manual_seed(0)  # For the new layers, where there is no checkpoint.
    rows, dtypes = validation_rows(args), ("float32", "bfloat16")
    with TemporaryDirectory() as folder, nullcontext() if has_fast_bf16(args.device) else RoundedProducts():
        if not args.checkpoint:
            save_model(args, folder)
        path = args.checkpoint or folder
        table = [*_replies(path, rows), _gradient_error(path, rows[:_GRADIENT_DIALOGUES])]
        if args.checkpoint:
            scorers: list[Any] = [FlowScorer.from_pretrained(path, dtype=d, allow_unvalidated=True) for d in dtypes]
            table.append(_score_error("flow_score", scorers, rows))
        for metric in ("perplexity", "fed"):
            scorers = [LanguageModelScorer(args.checkpoint or args.model, metric, dtype) for dtype in dtypes]
            table.append(_score_error(metric, scorers, rows))
    return table


def run(args: Namespace) -> Table:
    return [
        ["bf16 against fp32", "in hardware" if has_fast_bf16(args.device) else "simulated"],
        *apart(_compare, args)[0],
    ]
