"""Sample replies and order them by s_k, best first: python examples/rerank.py MODEL UTTERANCE..."""

import sys

from dialoflow import FlowScorer, generate_replies

name, *history = sys.argv[1:]
scorer = FlowScorer.from_pretrained(name, dtype="float32")
replies = generate_replies(scorer.model, scorer.tokenizer, [history], num_return_sequences=8, max_new_tokens=24)
similarities = [result["similarities"][-1] for result in scorer.score([[*history, reply] for reply in replies])]
for similarity, reply in sorted(zip(similarities, replies, strict=True), reverse=True):
    print(f"{similarity:.3f}\t{reply!r}")
