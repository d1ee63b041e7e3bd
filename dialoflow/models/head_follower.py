"""Read a dialogue a turn at a time with a `FlowModel`, in a time and memory that do not grow with it."""

from collections import Counter
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dialoflow.data.turns import Turn
from dialoflow.models.backbones.base import history_for
from dialoflow.models.history import RECALLED_TURNS
from dialoflow.models.reading import Reading

if TYPE_CHECKING:
    from dialoflow.models.flow_model import FlowModel


class HeadFollower:
    """Keeps the latest states for the history layer, and that layer's output over the head's current window."""

    def __init__(self, model: FlowModel, left_out: Counter[str]) -> None:
        self.model, self.backbone = model, model.backbone.follow(left_out)
        self.states: list[Tensor] = []
        self.window: list[Tensor] = []
        self.before_last = self.states, self.window

    @torch.no_grad()
    def add(self, turn: Turn) -> Reading:
        model, state = self.model, self.backbone.add(turn)
        self.before_last = self.states, self.window
        self.states = [*self.states[-RECALLED_TURNS:], state]
        numbers = torch.arange(len(self.states), device=model.device)
        kept = history_for(1, [1] * len(self.window), model.config.n_flow_positions or 0)
        known = model.history(torch.stack(self.states), numbers, numbers)[-1]
        self.window = [*self.window[len(self.window) - kept :], known]
        columns = model.columns_of(model.flow(torch.stack(self.window), [len(self.window)]))
        return model.reading_of([turn], [], columns[-1:], state[None])

    def undo(self) -> None:
        self.states, self.window = self.before_last
        self.backbone.undo()
