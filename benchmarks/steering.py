"""How many replies `steer` moves to a topic, and what that costs in fluency, beside plain word boosting.

A reply is on topic if a sentence encoder puts it nearest to its own of the 20 topics. Perplexity is gpt2-medium's.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path

import torch
import yaml
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, LogitsProcessor

from dialoflow import FlowGuide, FlowModel, generate_replies, load_for_replies
from dialoflow.data.turns import Turn, to_turns
from dialoflow.models.inputs import pad_rows
from dialoflow.replies.agreement import agreements
from dialoflow.replies.boosts import WordBoost, top_boosts
from dialoflow.replies.choosing import STEERED_CANDIDATES
from dialoflow.replies.guide import RECALL, STEER_STRENGTH
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.hardware import best_device, resolve_dtype
from dialoflow.runtime.precision import narrow_products
from dialoflow.runtime.tables import text_table

ENCODER, JUDGE = "sentence-transformers/all-mpnet-base-v2", "openai-community/gpt2-medium"
NEW_TOKENS = 64


class Speaker:
    """A language model, its guide, and stock `generate`."""

    def __init__(self, path: str | None, head: str | None, histories: Sequence[list[Turn]]) -> None:
        self.sampling: dict[str, object]
        if head is None:
            self.model, self.tokenizer = load_for_replies(path)
            self.guide, self.sampling = FlowGuide(self.model, self.tokenizer), {"tokenizer": self.tokenizer}
        else:
            flow = FlowModel.from_pretrained(head)
            self.model = AutoModelForCausalLM.from_pretrained(flow.config.backbone, dtype=flow.dtype).to(flow.device)
            self.tokenizer = AutoTokenizer.from_pretrained(flow.config.backbone, padding_side="left")
            self.guide, self.sampling = FlowGuide(flow), {"do_sample": True, "temperature": 0.7, "top_p": 0.9}
        self.histories = histories
        self.inputs = self.tokenizer.apply_chat_template(
            histories, add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(self.model.device)
        self.length = self.inputs["input_ids"].shape[1]
        table = self.model.get_input_embeddings().weight.detach().float()
        self.directions = functional.normalize(table - table.mean(0), dim=1)

    def write(self, count: int, *processors: LogitsProcessor) -> list[list[str]]:
        options = {"num_return_sequences": count, "max_new_tokens": NEW_TOKENS, "logits_processor": list(processors)}
        ids = self.model.generate(**self.inputs, **self.sampling, **options)[:, self.length :]
        return list(chunks(map(str.strip, self.tokenizer.decode(ids.tolist(), skip_special_tokens=True)), count))

    def neighbours(self, topic: str, strength: float) -> WordBoost:
        """The same boosts as steering has, for the tokens that lie nearest to the topic's words in the token table."""
        words = [f" {word}" for word in topic.split() if word not in ENGLISH_STOP_WORDS]
        tokens = [ids[0] for ids in self.tokenizer(words, add_special_tokens=False).input_ids]
        return top_boosts((self.directions @ self.directions[tokens].T).amax(1), self.length, strength)

    def boosted(self, topic: str, count: int, strength: float) -> list[str]:
        """Without the Flow head: of several candidates, one that has a boosted word, and agrees most with the rest."""
        boost, chosen = self.neighbours(topic, strength), []
        for group in self.write(count, boost):
            rows = self.tokenizer(group, add_special_tokens=False).input_ids
            used = [min(float(boost.boosts[0, ids].sum()) / strength, 1) for ids in rows]
            chosen.append(max(zip(map(sum, zip(used, agreements(group, RECALL), strict=True)), group, strict=True))[1])
        return chosen

    def steered(self, topic: str | None, count: int) -> list[str]:
        groups = self.write(count, *[self.guide.steering(topic, self.length)] if topic else [])
        return [group[0] for group in (self.guide.rerank(self.histories, groups, topic) if count > 1 else groups)]


class Judges:
    def __init__(self, topics: Sequence[str]) -> None:
        self.device = best_device()
        self.dtype = resolve_dtype("auto", self.device)
        self.encoder, self.encoder_tokenizer = (
            AutoModel.from_pretrained(ENCODER),
            AutoTokenizer.from_pretrained(ENCODER),
        )
        self.judge = AutoModelForCausalLM.from_pretrained(JUDGE, dtype=torch.float32).to(self.device)
        narrow_products(self.judge, self.dtype)
        self.judge_tokenizer, self.topics = AutoTokenizer.from_pretrained(JUDGE), self._vectors(topics)

    def _vectors(self, texts: Sequence[str]) -> Tensor:
        inputs = self.encoder_tokenizer(list(texts), padding=True, return_tensors="pt")
        return functional.normalize(
            (self.encoder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
        )

    def nearest_topics(self, replies: Sequence[str]) -> list[int]:
        return (self._vectors(replies) @ self.topics.T).argmax(1).tolist()

    def token_losses(self, history: list[Turn], replies: Sequence[str]) -> Tensor:
        """Of the replies' tokens, each as the next line of a transcript."""
        lines = [f"{'AB'[at % 2]}: {turn['content']}" for at, turn in enumerate(history)]
        *start, colon = self.judge_tokenizer("\n".join([*lines, "B:"])).input_ids
        rows, losses = self.judge_tokenizer([f" {reply}" for reply in replies]).input_ids, []
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            read = self.judge.transformer(torch.tensor([start], device=self.device)).cache
            for group in chunks(sorted(rows, key=len), 7):
                (cache := deepcopy(read)).batch_repeat_interleave(len(group))
                ids, labels = pad_rows([[colon, *row[:-1]] for row in group], 0), pad_rows(group, -1).to(self.device)
                hidden = self.judge.transformer(ids.to(self.device), cache=cache).last_hidden_state
                logits = self.judge.lm_head(hidden[labels >= 0]).float()
                losses.append(functional.cross_entropy(logits, labels[labels >= 0], reduction="none"))
        return torch.cat(losses)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steering", description=__doc__)
    parser.add_argument("--checkpoint", help="a DialoFlow model (default: the shipped one)")
    parser.add_argument("--head", help="a FlowModel instead, whose backbone writes the replies")
    parser.add_argument("--cases", default="test", choices=["test", "tuning"])
    parser.add_argument("--plain-strength", type=float, default=STEER_STRENGTH)
    parser.add_argument("--rows", type=int, nargs="+", help="default: all")
    args = parser.parse_args()
    cases = yaml.safe_load(Path(__file__).with_name("steering_cases.yaml").read_bytes())[args.cases]
    topics, histories = cases["topics"], [to_turns(history) for history in cases["histories"]]
    speaker, judges, many = Speaker(args.checkpoint, args.head, histories), Judges(topics), STEERED_CANDIDATES

    def as_users_call_it(topic: str | None) -> list[str]:
        if args.head:
            return speaker.steered(topic, many if topic else 1)
        return list(generate_replies(speaker.model, speaker.tokenizer, histories, steer=topic))

    ways: list[tuple[str, Callable[[str], list[str]]]] = [
        ("not steered", lambda topic: as_users_call_it(None)),
        ("steer", as_users_call_it),
        ("steer, one candidate", lambda topic: speaker.steered(topic, 1)),
        ("plain boosting, one candidate", lambda topic: speaker.boosted(topic, 1, args.plain_strength)),
        (f"plain boosting, {many} candidates", lambda topic: speaker.boosted(topic, many, args.plain_strength)),
    ]
    table = [["", "on topic", "perplexity", "words", f"{topics[0]}: {histories[0][-1]['content']}"]]
    for name, reply_to in (ways[row] for row in args.rows or range(len(ways))):
        torch.manual_seed(0)
        replies = list(map(reply_to, topics))
        hits = [found == own for own, group in enumerate(replies) for found in judges.nearest_topics(group)]
        by_history = zip(*replies, strict=True)
        loss = float(torch.cat(list(map(judges.token_losses, histories, by_history, strict=True))).mean())
        words = sum(len(reply.split()) for group in replies for reply in group) / len(hits)
        table.append(
            [name, f"{sum(hits) / len(hits):.1%}", f"{math.exp(loss):.1f}", f"{words:.1f}", replies[0][0][:99]]
        )
    print(text_table(table))


if __name__ == "__main__":
    main()
