"""Score a conversation while it goes on."""

from collections import Counter, deque

import numpy

from dialoflow.data.results import TurnResult
from dialoflow.data.turns import ROLES, Turn, to_turns
from dialoflow.models.reading import FlowReader, Reading
from dialoflow.scoring.findings import LOOK_BACK, findings_of
from dialoflow.scoring.quality import SCOPE_TURNS, Judge, judge_turn


class LiveScorer:
    """Call `add` with each message. A turn takes the same time however long the conversation is.

    Attributes:
        turns: The result of each reply so far, as `FlowScorer.score` would give it.
        out_of_scope: Why the model cannot judge this conversation, or None.
        left_out: Counts of what was dropped or cut.
    """

    def __init__(self, reader: FlowReader, judge: Judge) -> None:
        self.turns: list[TurnResult] = []
        self.out_of_scope: str | None = None
        self.left_out: Counter[str] = Counter()
        self._follower, self._judge = reader.follow(self.left_out), judge
        self._opening: list[Turn] = []
        # A greeting has no reading.
        self._recent: deque[tuple[Turn, Reading | None]] = deque(maxlen=LOOK_BACK + 2)
        self._count = 0

    @property
    def quality(self) -> float | None:
        """The mean over the replies so far."""
        known = [turn["quality"] for turn in self.turns if turn["quality"] is not None]
        return sum(known) / len(known) if known and not self.out_of_scope else None

    def add(self, role: str, text: str) -> TurnResult | None:
        """The result of the bot's latest reply, if it has made one. A user's message revises that result."""
        if role not in ROLES:
            raise ValueError(f"The role is {role!r}; use 'user' and 'assistant'.")
        # From the user's last turn on, which is all that decides what a message becomes.
        latest = [turn for turn, _ in self._recent][-2:]
        latest = latest[-1:] if latest and latest[-1]["role"] == "user" else latest
        if (merged := to_turns([*latest, Turn(role=role, content=text)], self.left_out)) != latest:
            self._take(merged[-1])
        return self.turns[-1] if self.turns else None

    def _take(self, turn: Turn) -> None:
        """Add a turn, or replace the last one by its longer form."""
        if self._recent and self._recent[-1][0]["role"] == turn["role"]:
            _, reading = self._recent.pop()
            self._count -= 1
            if reading is not None:
                self._follower.undo()
        is_greeting = turn["role"] == "assistant" and not self._count
        self._recent.append((turn, None if is_greeting else self._follower.add(turn)))
        if self._count < SCOPE_TURNS:
            self._opening[self._count :] = [turn]
            self.out_of_scope = self._judge.out_of_scope(self._opening)
        self._count += 1
        if (index := self._count - 1 - (turn["role"] == "user")) > 0:
            revised = bool(self.turns) and self.turns[-1]["index"] == index
            self.turns[len(self.turns) - revised :] = [self._judged(index)]

    def _judged(self, index: int) -> TurnResult:
        place = index - self._count + len(self._recent)
        turns = [turn for turn, _ in self._recent]
        rows = [row for _, row in self._recent if row is not None]
        greeting = len(turns) - len(rows)
        reading = Reading([turn["content"] for turn in turns], [place], [0.0] * greeting)
        reading.similarities += [row.similarities[0] for row in rows]
        for name in ("contexts", "predicted_influences", "vectors"):
            if getattr(rows[0], name) is not None:
                joined = numpy.concatenate([getattr(row, name) for row in rows])
                setattr(reading, name, numpy.pad(joined, ((greeting, 0), (0, 0))))
        if self.out_of_scope:
            return judge_turn(index, None, findings_of(turns, place, None))
        found = findings_of(turns, place, reading.vectors if self._judge.reads_vectors else None)
        return judge_turn(index, self._judge.fits(reading)[0], found)
