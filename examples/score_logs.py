"""Print each dialogue's Flow score and worst reply: python examples/score_logs.py MODEL LOGS"""

import sys

from dialoflow import FlowScorer, load_dialogues

name, source = sys.argv[1:]
logs = load_dialogues(source)
for row, result in zip(logs, FlowScorer.from_pretrained(name).score(logs), strict=True):
    if result["flow_score"] is not None:
        _, worst = max(zip(result["turn_scores"], result["bot_turns"], strict=True))
        print(f"{result['id']}\t{result['flow_score']:.3f}\t{row['messages'][worst]['content']!r}")
