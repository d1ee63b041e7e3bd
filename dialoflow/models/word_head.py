"""A `FlowModel`'s bag-of-words head, on the frozen token table of a causal backbone.

A head's contexts hold little of what an utterance is about, and made to hold more they fail the swap test. So the head
reads a part of the influence that stands beside them: the utterance's *topic*, a weighted mean of its tokens' vectors.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from dialoflow.models.history import RECALLED_TURNS

type Utterances = Sequence[Sequence[int]]

TOPIC_WIDTH = 128
_COMMON_SHARE = 1e-3  # A word this frequent counts half.
_FITTED_TOKENS, _PROBES = 50_000, 4096
_NEIGHBOURS = slice(8, 41)  # The nearest are only other spellings.
_SCALED_UTTERANCES = 256


def topic_directions(table: Tensor, width: int) -> Tensor:
    """(hidden, width): the directions in which tokens agree most with their neighbours.

    The table's principal components would serve far worse: many of them tell spelling and grammar.
    """
    table = table - table.mean(0)
    variances, axes = torch.linalg.eigh(table.T @ table / len(table))
    whitening = axes * variances.clamp(min=1e-4 * variances.mean()).rsqrt()
    tokens = functional.normalize(table @ whitening)
    tokens -= tokens.mean(0)
    probes, count = tokens[:: -(-len(tokens) // _PROBES)], min(_NEIGHBOURS.stop, len(tokens))
    nearest = torch.cat([(part @ tokens.T).topk(count).indices for part in probes.split(512)])
    means = functional.embedding_bag(nearest[:, _NEIGHBOURS], tokens, mode="mean")
    return whitening @ torch.linalg.eigh(means.T @ means).eigenvectors[:, -width:]


class WordHead(nn.Module):
    """It is fitted in closed form, in seconds, and no gradient reaches it.

    Attributes:
        centre, directions: Give each row of the token table its vector.
        bias: Each token's log frequency.
        usual: The mean of the tokens' vectors over an utterance, which every topic is measured from.
        carry: How much of each of the latest topics comes again in the next utterance.
        sharpness: The factor on the logits under which a topic gives its own utterance's words most likelihood.
    """

    centre: Tensor
    directions: Tensor
    bias: Tensor
    usual: Tensor
    carry: Tensor
    sharpness: Tensor

    def __init__(self, table: Tensor, width: int) -> None:
        super().__init__()
        vocabulary, hidden = table.shape
        self.centre, self.directions = nn.Buffer(torch.zeros(hidden)), nn.Buffer(torch.zeros(hidden, width))
        self.bias, self.usual = nn.Buffer(torch.zeros(vocabulary)), nn.Buffer(torch.zeros(width))
        self.carry, self.sharpness = nn.Buffer(torch.zeros(RECALLED_TURNS)), nn.Buffer(torch.zeros(()))
        self._table = [table]  # In a list, so that it is not saved.
        self._vectors: Tensor | None = None
        self.register_load_state_dict_pre_hook(_before_loading)

    @property
    def vectors(self) -> Tensor:
        """(vocabulary, width), each of length 1. Scoring has no use for them, so they are made when first needed."""
        if self._vectors is None or self._vectors.device != self.bias.device:
            parts = self._table[0].detach().split(8192)
            self._vectors = functional.normalize(torch.cat([(part - self.centre) @ self.directions for part in parts]))
        return self._vectors

    def forward(self, topics: Tensor) -> Tensor:
        return (self.sharpness * topics.to(self.bias)) @ self.vectors.T + self.bias

    def topics(self, utterances: Utterances) -> Tensor:
        tokens, starts = self._bags(utterances)
        weights = _COMMON_SHARE / (_COMMON_SHARE + self.bias[tokens].exp())
        sums = functional.embedding_bag(tokens, self.vectors, starts, mode="sum", per_sample_weights=weights)
        return (functional.normalize(sums) - self.usual) * sums.any(1, keepdim=True)

    def predict(self, topics: Tensor) -> Tensor:
        """The topic that is expected after these of one dialogue."""
        return self.carry @ _earlier(topics[-RECALLED_TURNS:])[-1]

    @torch.no_grad()
    def fit(self, dialogues: Sequence[Utterances]) -> None:
        table = self._table[0][:_FITTED_TOKENS].float()
        self.centre, self.directions = table.mean(0), topic_directions(table, len(self.usual))
        self.usual, self._vectors = torch.zeros_like(self.usual), None
        utterances = [text for dialogue in dialogues for text in dialogue]
        counts = self._bags(utterances)[0].bincount(minlength=len(self.bias))
        # A vocabulary is roughly in order of frequency, so 1 / rank stands for the words that the data lacks.
        shares = counts / counts.sum().clamp(min=1) + 0.05 / torch.arange(100, len(counts) + 100, device=counts.device)
        self.bias = (shares / shares.sum()).log()
        self.usual = self.topics(utterances).mean(0)

        topics = self.topics(utterances)
        earlier = torch.cat([_earlier(own)[:-1] for own in topics.split([len(dialogue) for dialogue in dialogues])])
        products = torch.einsum("nlw,nmw->lm", earlier, earlier) + torch.eye(RECALLED_TURNS, device=topics.device)
        self.carry = torch.linalg.solve(products, torch.einsum("nlw,nw->l", earlier, topics))

        step = -(-len(utterances) // _SCALED_UTTERANCES)
        sample, cosines = utterances[::step], topics[::step] @ self.vectors.T
        lengths = counts.new_tensor([len(text) for text in sample])
        own = cosines[torch.repeat_interleave(lengths), self._bags(sample)[0]].sum()
        factors = 2 ** torch.arange(0, 5.5, 0.5, device=topics.device)
        likelihoods = [
            factor * own - ((factor * cosines + self.bias).logsumexp(1) * lengths).sum() for factor in factors
        ]
        self.sharpness = factors[torch.stack(likelihoods).argmax()].clone()

    def _bags(self, utterances: Utterances) -> tuple[Tensor, Tensor]:
        """The tokens end to end, and where each utterance starts."""
        tokens, starts = [token for text in utterances for token in text], [0, *accumulate(map(len, utterances))][:-1]
        return self.bias.new_tensor(tokens, dtype=torch.long), self.bias.new_tensor(starts, dtype=torch.long)


def _before_loading(head: WordHead, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
    if head.sharpness:  # It has been fitted, and a run may be resuming from a checkpoint without one.
        stored |= head.state_dict(prefix=prefix) | stored
    head._vectors = None


def _earlier(topics: Tensor) -> Tensor:
    """(utterances + 1, lags, width): the topics before each utterance and before the next, the latest first."""
    return functional.pad(topics, (0, 0, RECALLED_TURNS, 0)).unfold(0, RECALLED_TURNS, 1).flip(2).transpose(1, 2)
