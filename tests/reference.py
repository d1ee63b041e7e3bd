"""The model's equations, one dialogue and one token at a time. The fast paths are held against this."""

import torch
from torch.nn import functional


def block(layer, x):
    heads = [
        part.view(len(x), layer.attn.num_heads, -1).transpose(0, 1)
        for part in layer.attn.c_attn(layer.ln_1(x)).chunk(3, -1)
    ]
    scores = heads[0] @ heads[1].mT / heads[0].shape[-1] ** 0.5
    future = torch.ones(len(x), len(x), dtype=torch.bool).triu(1)
    x = x + layer.attn.c_proj(
        (scores.masked_fill(future, -torch.inf).softmax(-1) @ heads[2]).transpose(0, 1).flatten(1)
    )
    return x + layer.mlp.c_proj(functional.gelu(layer.mlp.c_fc(layer.ln_2(x)), approximate="tanh"))


def stack(module, x):
    x = x + module.wpe.weight[: len(x)]
    for layer in module.h:
        x = block(layer, x)
    return module.ln_f(x)


def states(model, ids):
    turns = [ids[:place].count(model.config.context_token_id) for place in range(len(ids))]
    backbone = model.transformer
    hidden = stack(backbone, backbone.wte.weight[ids] + backbone.segment_embedding.weight[[turn % 2 for turn in turns]])
    return hidden, turns, hidden[[token == model.config.context_token_id for token in ids]]


def normalise(model, state):
    standard = (state - model.context_norm.mean.clone()) / (model.context_norm.variance + 1e-5).sqrt()
    return standard / (standard.square().mean(-1, keepdim=True) + 1e-6).sqrt()


def similarity(predicted, real):
    norms = torch.stack([predicted.norm(), real.norm()])
    return functional.cosine_similarity(predicted, real, dim=0) * norms.min() / norms.max()


def whole_weight(model, head):
    return model.lm_head.weight @ head.weight if model.config.tie_vocabulary_heads else head.weight


def read(model, ids, influence=None):
    """Logits, contexts, predicted contexts, and the function from a `[C]` state to its context."""
    hidden, turns, closings = states(model, ids)
    shift = closings.mean(0) - closings.mean(0).detach() if len(closings) else 0

    def as_context(state):
        standard = model.config.standardize_contexts
        state = normalise(model, state - shift) if standard else state
        if model.flow.projection is None:
            return state
        narrow = state @ model.flow.projection.weight.T
        return narrow / (narrow.square().mean(-1, keepdim=True) + 1e-6).sqrt() if standard else narrow

    contexts = torch.cat([as_context(hidden[:1]) * (not model.config.standardize_contexts), as_context(closings)])
    predicted = stack(model.flow, contexts[: turns[-1] + 1])
    influences = (
        (predicted - contexts[: len(predicted)])[turns] if influence is None else influence.expand(len(hidden), -1)
    )
    w1 = torch.cat([whole_weight(model, model.influence_head), model.lm_head.weight], dim=1)
    logits = (
        torch.cat([influences * model.config.generator_input_scale, hidden], dim=1) @ w1.T + model.influence_head.bias
    )
    return logits, contexts, predicted, as_context


def similarities(model, ids):
    _, contexts, predicted, _ = read(model, ids)
    return [
        float(similarity(predicted[k] - contexts[k], contexts[k + 1] - contexts[k]).detach())
        for k in range(len(contexts) - 1)
    ]


def losses(model, tokenizer, dialogues, swaps):
    config, terms = model.config, {name: [] for name in model.config.loss_weights}
    for dialogue, chosen in zip(dialogues, swaps, strict=True):
        texts = tokenizer.encode_texts(dialogue)
        logits, contexts, predicted, as_context = read(model, tokenizer.join(texts))
        place = 0
        for k, text in enumerate(texts):
            expected, real = predicted[k] - contexts[k], contexts[k + 1] - contexts[k]
            for offset, token in enumerate([*text, config.eos_token_id]):
                terms["generation"].append(-logits[place + offset].log_softmax(0)[token])
            place += len(text) + 3
            target = contexts[k + 1] if config.objective == "paper" else contexts[k + 1].detach()
            terms["flow"].append((predicted[k] - target).square().mean())
            for name, influence in (("influence", expected), ("grounding", real)):
                words = whole_weight(model, model.bow_head) @ influence * config.bow_input_scale + model.bow_head.bias
                terms[name] += [-words.log_softmax(0)[token] for token in text]
            for other in (other for turn, other in chosen if turn == k):
                swapped = states(model, tokenizer.join(texts[:k] + tokenizer.encode_texts([other])))[2][-1]
                pair = torch.stack([similarity(expected, move) for move in (real, as_context(swapped) - contexts[k])])
                odds = (pair - config.ranking_threshold) / config.ranking_temperature
                terms["ranking"].append(2 * functional.binary_cross_entropy_with_logits(odds, torch.tensor([1.0, 0.0])))
    return {name: torch.stack(values).mean() for name, values in terms.items() if values and config.loss_weights[name]}


def reply(model, tokenizer, dialogue, influence=None):
    ids = greedy(model, tokenizer.apply_chat_template(dialogue, add_generation_prompt=True).input_ids, 8, influence)
    return tokenizer.decode(ids, skip_special_tokens=True).strip()


@torch.no_grad()
def greedy(model, ids, count, influence=None):
    tokens = []
    while len(tokens) < count and model.config.eos_token_id not in tokens:
        logits = read(model, ids + tokens, influence)[0][-1]
        logits[
            model.config.control_token_ids + ([] if tokens else model.generation_config.begin_suppress_tokens)
        ] = -torch.inf
        tokens.append(int(logits.argmax()))
    return tokens
