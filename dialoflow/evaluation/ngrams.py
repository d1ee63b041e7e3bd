"""BLEU and NIST as mteval-v14c computes them, from statistics of each reply that a bootstrap can sum."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

type Statistics = NDArray[numpy.float64]

ORDERS = 4
COLUMNS = 3 * ORDERS + 2
_NIST_BETA = math.log(2) / math.log(1.5) ** 2


def _token_ids(texts: Sequence[str]) -> tuple[NDArray[numpy.int64], NDArray[numpy.int64], int]:
    """All tokens end to end, the length of each text, and the id of `0`. The 13a rules never look past a space."""
    words = [text.replace("&", " ").replace("<", " ").lower().split() for text in texts]
    tokenize, ids = Tokenizer13a(), {"0": 0}
    pieces = {
        word: [ids.setdefault(piece, len(ids)) for piece in tokenize(word).split()]
        for word in dict.fromkeys(chain.from_iterable(words))
    }
    rows = [[piece for word in row for piece in pieces[word]] for row in words]
    return numpy.fromiter(chain.from_iterable(rows), numpy.int64), numpy.array(list(map(len, rows))), ids["0"]


def ngram_statistics(replies: Sequence[str], references: Sequence[Sequence[str]]) -> Statistics:
    """A row a reply: n-grams, matches and their information by order; the closest and mean reference length."""
    count, sizes = len(replies), numpy.array(list(map(len, references)))
    tokens, lengths, zero = _token_ids([*replies, *chain.from_iterable(references)])
    text_items = numpy.concatenate([numpy.arange(count), numpy.arange(count).repeat(sizes)])
    texts = numpy.arange(len(lengths)).repeat(lengths)
    remaining = lengths.cumsum()[texts] - numpy.arange(len(tokens))
    reference_words = lengths[count:].sum()

    columns = numpy.zeros((3, ORDERS, count))
    starts, grams = numpy.arange(len(tokens)), numpy.zeros_like(tokens)
    prefix_counts = numpy.full(len(tokens), reference_words)
    for order in range(ORDERS):
        fits = remaining[starts] > order
        starts, prefix_counts = starts[fits], prefix_counts[fits]
        distinct, grams = numpy.unique(grams[fits] * (len(tokens) + 1) + tokens[starts + order], return_inverse=True)
        kinds, owners = max(len(distinct), 1), texts[starts]
        occurrences = numpy.bincount(grams[owners >= count], minlength=kinds)[grams]
        information = numpy.zeros(kinds)
        information[grams] = numpy.log2(numpy.maximum(prefix_counts, 1) / numpy.maximum(occurrences, 1))
        # mteval takes the prefix "0" for no prefix, as Perl takes it for false.
        prefix_counts = numpy.where(tokens[starts] == zero, reference_words, occurrences) if order == 0 else occurrences

        pairs, repeats = numpy.unique(owners * kinds + grams, return_counts=True)
        keys, in_reply = text_items[pairs // kinds] * kinds + pairs % kinds, pairs // kinds < count
        wanted, allowed = keys[in_reply], numpy.zeros(in_reply.sum(), dtype=numpy.int64)
        shared = ~in_reply & numpy.isin(keys, wanted)
        numpy.maximum.at(allowed, numpy.searchsorted(wanted, keys[shared]), repeats[shared])
        matches = numpy.minimum(repeats[in_reply], allowed)
        for kind, values in enumerate((repeats[in_reply], matches, matches * information[wanted % kinds])):
            columns[kind, order] = numpy.bincount(wanted // kinds, values.astype(float), minlength=count)

    groups = numpy.split(lengths[count:], sizes.cumsum()[:-1])
    closest = [
        min(group.tolist(), key=lambda n: (abs(n - own), n))
        for group, own in zip(groups, lengths.tolist(), strict=False)
    ]
    mean = numpy.bincount(text_items[count:], lengths[count:]) / sizes
    return numpy.column_stack([columns.reshape(-1, count).T, closest, mean])


def ngram_scores(totals: Statistics, effective_order: bool = False) -> dict[str, float]:
    """The scores of a sum of rows of `ngram_statistics`.

    If no reply is long enough to have an n-gram, BLEU-n is 0; with `effective_order`, it is that of the lower orders.
    """
    (grams, matches, information), (closest, mean) = totals[:-2].reshape(3, ORDERS), totals[-2:]
    ratio = min(grams[0] / mean, 1) if mean else 0
    penalty = math.exp(-_NIST_BETA * math.log(ratio) ** 2) if ratio else 0
    scores = {f"nist_{n}": float(penalty * (information[:n] / numpy.maximum(grams[:n], 1)).sum()) for n in (2, 4)}
    correct, total = list(map(round, matches)), list(map(round, grams))
    for n in (2, 4):
        counts = (correct[:n], total[:n], total[0], round(closest))
        bleu = BLEU.compute_bleu(*counts, "exp", effective_order=effective_order, max_ngram_order=n)
        scores[f"bleu_{n}"] = min(bleu.score / 100, 1.0)  # Rounding takes a full match just over.
    return scores
