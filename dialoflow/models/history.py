"""Turn a backbone's states into ones that know the dialogue so far, which a sentence encoder's vectors do not."""

import torch
from torch import Tensor, nn
from torch.nn import functional

RECALLED_TURNS = 8


class HistoryLayer(nn.Module):
    """Sets each utterance against the one before, its speaker's last, and a fading mean of the latest eight.

    Products and cosines with those are given to it outright: a small corpus is too little to discover them from.
    """

    def __init__(self, state_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(state_size)), nn.Buffer(torch.ones(state_size))
        self.dropout = nn.Dropout(dropout)
        self.said = nn.Linear(state_size, 2 * width)
        self.recalled = nn.Linear(state_size, 2 * width, bias=False)
        self.cosines = nn.Linear(4, 2 * width, bias=False)
        self.mix = nn.Linear(4 * width, 2 * width)
        self.out = nn.Linear(2 * width, width)

    @torch.no_grad()
    def standardize_by(self, states: Tensor) -> None:
        """Take each dimension's mean and spread from a sample. A few of a language model's are huge."""
        self.mean.copy_(states.mean(0))
        self.scale.copy_(states.var(0, correction=0).add(1e-8).rsqrt())

    def forward(self, states: Tensor, numbers: Tensor, turns: Tensor) -> Tensor:
        """
        Args:
            states: The utterances of the dialogues end to end, and then any swaps.
            numbers: For each utterance, how many came before it in its dialogue.
            turns: For each row of `states`, the utterance in whose place it stands.
        """
        states = (states.float() - self.mean) * self.scale
        states = functional.rms_norm(states, states.shape[-1:], eps=1e-6)
        lags = torch.arange(1, RECALLED_TURNS + 1, device=states.device)
        known = lags <= numbers[turns, None]
        earlier = (turns[:, None] - lags).clamp(min=0)
        fading = known * 0.7**lags
        fading = fading / fading.sum(1, keepdim=True).clamp(min=1e-6)

        cosines = torch.stack([(states * states[rows]).mean(1) for rows in earlier.unbind(1)], 1) * known
        cosines = torch.cat([cosines[:, :2], (cosines * fading).sum(1, True), cosines.amax(1, True)], 1)
        states = self.dropout(states)
        said = self.said(states)
        last, older = self.recalled(states[: len(numbers)]).chunk(2, dim=1)
        past = (older[earlier] * fading[..., None]).sum(1)
        recalled = torch.cat([last[earlier[:, 0]] * known[:, :1], past], 1)
        hidden = said + self.cosines(8 * cosines) + self.mix(self.dropout(torch.cat([said * recalled, recalled], 1)))
        return self.out(functional.gelu(hidden)).float() + 0.5 * past
