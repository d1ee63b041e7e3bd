"""Results with known properties, for tests that need no model."""

from itertools import count

import numpy

_numbers = count()


def result(quality=0.5, findings=((),), **fields):
    """A dialogue unlike any other. `findings` has a list for each reply."""
    number = next(_numbers)
    turns = [{"index": 2 * at + 1, "quality": quality, "findings": list(names)} for at, names in enumerate(findings)]
    return {"id": number, "content": f"c{number}", "signature": "s", "quality": quality, "turns": turns} | fields


USUAL = {"off_topic": 0.05, "repeats_itself": 0.04, "cut_off": 0.02, "canned_fallback": 0.03, "echoes_user": 0.01}
USUAL |= {"user_complains": 0.04, "user_repeats": 0.02, "loops": 0.003}


def log(generator, size=100, broken=None, share=0.2, harm=0.0, usual=USUAL):
    """Dialogues of 1 to about 15 replies, whose findings come in bursts. `share` of the replies get `broken`."""
    results = []
    for number in range(size):
        replies = generator.geometric(0.25)
        rates = generator.gamma(0.5, 2, len(usual)) * list(usual.values())
        hits = generator.random((replies, len(usual))) < rates
        findings = [{name for name, hit in zip(usual, row, strict=True) if hit} for row in hits]
        is_broken = (generator.random(replies) < share) & bool(broken)
        for at in numpy.flatnonzero(is_broken):
            findings[at].add(broken)
        quality = generator.beta(6, 3) * (1 - 0.5 * hits.any(1).mean()) * (1 - harm * is_broken.mean())
        results.append(result(float(quality), findings, id=number))
    return results
